"""The task that ends a command: its summary for people, and its failure."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("commands").ReportAction
