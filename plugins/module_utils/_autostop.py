"""Autostop as skylet takes it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ._provision.types import PowerOff
from ._spec.model import Autostop


def autostop_arguments(autostop: Autostop | None, power_off: PowerOff | None) -> dict[str, Any] | None:
    if autostop is None:
        return None
    return {**asdict(autostop), "power_off": asdict(power_off) if power_off and autostop.enabled else None}
