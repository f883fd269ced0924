"""The task that every node role is made of."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("nodes").NodeAction
