"""Which server types serve a group."""

from __future__ import annotations

from ..._provision.errors import RequestError
from ..._provision.needs import unmet_hardware
from ..._provision.types import Hardware
from ..._spec.model import NodeGroup
from .catalog import DEFAULT_TYPE, TYPES, hardware_of

# A need such as `cpus: 2+` fits dozens of types, and each that fails costs minutes.
_MOST_ALTERNATIVES = 3


def types_for(group: NodeGroup) -> dict[str, Hardware]:
    """The user's types in their order, or the smallest that fit: SCP has no price list to ask."""
    if not (group.instance_type or group.cpus or group.memory or group.gpus):
        return {DEFAULT_TYPE: TYPES[DEFAULT_TYPE]}
    if group.instance_type:
        return {name: _named_type(name) for name in group.instance_type}
    allowed = (name for name, hardware in TYPES.items() if group.gpus or not hardware.gpus)
    fitting = [name for name in allowed if not unmet_hardware(group, TYPES[name])]
    if not fitting:
        raise RequestError(
            f"No SCP server type has the `cpus`, `memory` and `gpus` of {group.name}. SCP has up to 96 CPUs without "
            "GPUs, and 1, 2, 4 or 8 of V100-32GB or A100-80GB. Ask for less, add `+`, or set `instance_type`."
        )
    fitting.sort(key=lambda name: (TYPES[name].gpus, TYPES[name].cpus, TYPES[name].memory_gb))
    return {name: TYPES[name] for name in fitting[:_MOST_ALTERNATIVES]}


def _named_type(name: str) -> Hardware:
    hardware = hardware_of(name)
    if hardware is None:
        raise RequestError(f"{name!r} is not an SCP server type. They are named like {DEFAULT_TYPE} or g1v16a1.")
    return hardware
