"""The node roles, in the order in which a launch applies them."""

from __future__ import annotations

import importlib

from ..role import Role

ORDER = ("skylet", "docker_init", "file_mounts", "dependencies", "ray_head", "ray_worker")


def load_role(name: str) -> Role:
    role: Role = importlib.import_module(f".{name}", __package__).ROLE
    return role
