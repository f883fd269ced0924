"""What skylet needs to know of SCP."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..._skylet.protocol.providers import OnNode

ON_NODE: OnNode = {"credential_prefixes": ("SCP_",)}
