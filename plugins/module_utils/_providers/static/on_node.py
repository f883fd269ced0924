"""What skylet needs to know of a static host."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..._skylet.protocol.providers import OnNode

ON_NODE: OnNode = {"rented": False}
