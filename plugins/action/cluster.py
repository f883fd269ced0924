"""Runs one of the provisioning modules, and shows its progress."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("modules").ModuleAction
