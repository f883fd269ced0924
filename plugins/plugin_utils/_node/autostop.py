"""Setting and reading autostop on one node."""

from __future__ import annotations

from typing import Any

from ...module_utils._autostop import autostop_arguments
from ...module_utils._provision.types import PowerOff
from ...module_utils._spec.model import Autostop
from .client import NodeClient


def set_autostop(
    node: NodeClient, autostop: Autostop | None, power_off: PowerOff | None = None, check: bool = False
) -> dict[str, Any]:
    """Answers with `changed`, and with `autostop` as the node's daemon reads it back. None only reads."""
    return node.call("autostop", {"autostop": autostop_arguments(autostop, power_off), "check": check})
