"""The task that ends a command: its summary for people, and its failure."""

from __future__ import annotations

from typing import Any

from ansible.utils.unsafe_proxy import wrap_var

from ..plugin_utils._ansible.action import MusterAction, display, plain


class ActionModule(MusterAction):
    """A task of its own, since Ansible takes no facts or stats from one that fails."""

    def perform(self) -> dict[str, Any]:
        summary, error = (plain(self.task_vars["_muster"][key]) for key in ("summary", "error"))
        if summary:
            display.display(summary)
        return dict(wrap_var(self.failure(error))) if error else {"changed": False}
