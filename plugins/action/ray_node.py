"""Drains a Ray node, or brings it back."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("operations").RayNodeAction
