"""The task that calls a playbook's command, on the control machine."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("commands").CommandAction
