"""What the roles that prepare a node share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....module_utils._spec.model import ClusterSpec
from ....module_utils._spec.parse import parse_part
from ..role import Launch, NodeRun, Step

QUIET_SECONDS = 20


def checked(run: NodeRun, keys: Mapping[str, Any]) -> ClusterSpec:
    """A role's variables, under the rules and with the messages of the cluster file."""
    return parse_part({key: value for key, value in keys.items() if value not in (None, "", [], {})}, run.base_dir)


def host_with_the_files(launch: Launch) -> str | None:
    """The head, when the controller's own files are not to be used."""
    head = launch.cluster.head
    return None if launch.send_files else head.inventory_host or head.name


def busy_hint(run: NodeRun) -> dict[str, bool]:
    return {"even_if_busy": "busy" in run.force}


def queue(run: NodeRun, steps: list[Step]) -> None:
    if steps:
        run.client.call("steps_start", {"run": run.run_id, "steps": [step.to_mapping() for step in steps]})


def wait_for_earlier_steps(run: NodeRun) -> bool:
    """Whether they succeeded. Their output and their failure are left for the task that waits to report."""
    while not (state := run.client.call("steps_wait", {"timeout": QUIET_SECONDS}))["done"]:
        run.context.progress(f"{run.host}: waiting for {state['current']}")
    return not state["failure"]
