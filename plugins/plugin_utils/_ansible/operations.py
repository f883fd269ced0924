"""The actions `ray_node` and `node_metrics`, which each talk to one node over the task's own connection."""

from __future__ import annotations

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._skylet.protocol.metrics import METRICS, MetricsRequest
from ...module_utils._skylet.protocol.ray import DrainState
from .._commands.reporting import CommandReporter
from .._process import run_process
from .._setup import draining
from .._setup.client import NodeClient
from .._setup.trial import TrialClient, upgrade_of
from .action import MusterAction, TaskResult
from .inventory import own_channel

RAY_NODE_ARGUMENTS = {
    "state": {"type": "str", "required": True, "choices": ["drained", "active"]},
    "timeout": {"type": "int", "default": 600},
    "force": {"type": "list", "elements": "str", "choices": ["busy"], "default": []},
}
_METRICS_ARGUMENTS = {"enabled": {"type": "bool", "default": True}, "folder": {"type": "str"}}


class _OneNodeAction(MusterAction):
    _requires_connection = True

    def client(self) -> NodeClient:
        """It replaces the skylet of another release, and puts none on a host that has none."""
        name, channel = str(self._task.delegate_to or self.host), own_channel(self)
        return TrialClient(name, channel) if self.check else NodeClient(name, channel, upgrade=True)


class RayNodeAction(_OneNodeAction):
    def perform(self) -> TaskResult:
        __, arguments = self.validate_argument_spec(RAY_NODE_ARGUMENTS)
        wanted, timeout = DrainState(str(arguments["state"])), arguments["timeout"]
        if timeout is None or timeout < 1:
            raise MusterError(f"timeout: must be at least 1 second, not {timeout}.")
        node = self.client()
        if self.check:
            outcome = draining.preview(node, wanted)
        else:
            reporter = CommandReporter(self.reporter)
            context = Context(run_process, reporter.progress, reporter.warn)
            outcome = draining.set_state(node, wanted, timeout, context, "busy" in (arguments["force"] or ()))
        result: TaskResult = {
            **(self.failure(outcome.error) if outcome.error else {}),
            "changed": outcome.changed or _upgrades(node),
            "state": outcome.state.value,
            "waiting_for": list(outcome.waiting_for),
            "ended": list(outcome.ended),
        }
        if self._task.diff and outcome.changed:
            result["diff"] = {"before": {"state": outcome.before.value}, "after": {"state": outcome.state.value}}
        return result


class MetricsAction(_OneNodeAction):
    def perform(self) -> TaskResult:
        __, arguments = self.validate_argument_spec(_METRICS_ARGUMENTS)
        request: MetricsRequest = {
            "enabled": bool(arguments["enabled"]),
            "folder": str(arguments["folder"]) if arguments["folder"] else None,
            "check": self.check,
        }
        node = self.client()
        reply = node.call(METRICS, request)
        return {**reply, "changed": reply["changed"] or _upgrades(node)}


def _upgrades(node: NodeClient) -> bool:
    return node.installed or bool(upgrade_of(node))
