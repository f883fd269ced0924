"""Drains the Ray node at the address in its argument, and prints what the node still waits for, whenever that changes.

It runs with the cluster's Python, on that node. A draining raylet takes no new work, and exits as soon as it has no
leased worker, reserved bundle or only copy of an object. That is too soon: it does not count drivers or the owners of
objects, and it looks at its object store only now and then, so it can leave with the result of its last task. So this
program keeps an object of its own on the node, until all of that is over.

A draining raylet also refuses the tasks and actors of its own placement groups, whose job would then wait for ever, and
the drain with it. So the drain begins only once the node has no such group.
"""

from __future__ import annotations

import importlib.util
import json
import logging
import os
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

# skylet counts no driver of such a namespace as a job.
NAMESPACE = "_ray_internal_muster_drain"
# Longer than a lease stays with a worker that has no task, and than the raylet takes to notice an object.
LOOK_SECONDS = 1.0
MOST_NAMED = 10


class Drain:
    def __init__(self, ip: str) -> None:
        import ray

        ray.init(_node_ip_address=ip, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
        own_id = ray.get_runtime_context().get_node_id()
        self.node = next(node for node in ray.nodes() if node["NodeID"] == own_id)
        if self.node["NodeManagerAddress"] != ip:
            raise RuntimeError(f"Ray has no node at {ip}")
        self.hold: Any = ray.put(b"")
        self._executed: dict[int, int] | None = None

    def begin(self) -> None:
        """Ray's other reason for a drain is refused by a node that has work. With no deadline, nothing is killed."""
        from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

        client = importlib.import_module("ray._raylet").GcsClient(address=os.environ["RAY_ADDRESS"])
        # If skylet cannot be told, there is no drain: it would take the node for one that it can still hand back.
        os.write(1, b"\n@muster-begun\n")
        accepted, refusal = client.drain_node(self.node["NodeID"], DRAIN_NODE_REASON_PREEMPTION, "ray_node", 0)
        if not accepted:
            raise RuntimeError(refusal)

    def look(self) -> list[str]:
        """Returns what the node waits for, and lets go of it once Ray can be left to wait for the rest."""
        from skylet.features.ray.programs.survey import node_stats

        if not importlib.util.find_spec("grpc"):
            self.hold = None
            return ["work that a Ray without its `default` extra cannot name"]
        stats = node_stats(self.node)
        others = [each for each in stats.core_workers_stats if each.pid != os.getpid()]
        work = list(filter(None, map(_describe, others)))
        before, self._executed = self._executed, {each.pid: each.num_executed_tasks for each in others}
        objects = stats.store_stats.num_object_store_primary_copies - (self.hold is not None)
        if not work and before == self._executed:
            self.hold = None
        counted = [name if count == 1 else f"{name} ({count} times)" for name, count in sorted(Counter(work).items())]
        only_copies = [f"the only copy of {objects} Ray object{'' if objects == 1 else 's'}"] if objects > 0 else []
        return [*counted[:MOST_NAMED], *only_copies, *self.placement_groups()]

    def placement_groups(self) -> list[str]:
        """Names those that may yet need the node to start work."""
        import ray

        return [
            f"the placement group {group['name'] or group_id[:12]}"
            for group_id, group in ray.util.placement_group_table().items()
            if group["state"] != "REMOVED"
            and self.node["NodeID"] in group["bundles_to_node_id"].values()
            and not _has_all_it_needs(group)
        ]


def _has_all_it_needs(group: dict[str, Any]) -> bool:
    """A job that reserved CPUs or GPUs has them once its rank runs. One that reserved none may use its nodes whole."""
    job = re.fullmatch(r"muster-job-(\d+)", group["name"] or "")
    reserves = any("CPU" in bundle or "GPU" in bundle for bundle in group["bundles"].values())
    return bool(job and reserves and Path(os.environ["MUSTER_NODE_DIR"], "jobs", "ranks", job[1], "lock").exists())


def _describe(process: Any) -> str | None:
    """Returns the work of one of the raylet's processes, if it has any."""
    from ray import ActorID
    from ray.core.generated.common_pb2 import DRIVER, WORKER

    if process.worker_type == DRIVER:
        return f"the driver with PID {process.pid}"
    if process.worker_type != WORKER:
        return None
    if process.actor_id and not ActorID(process.actor_id).is_nil():
        return f"the actor {_title(process.pid).partition('.')[0]}"
    if process.num_running_tasks:
        return f"the task {_title(process.pid)}"
    if process.num_pending_tasks or process.num_owned_objects or process.num_owned_actors:
        return f"what the worker with PID {process.pid} has started or owns"
    return None


def _title(pid: int) -> str:
    """Ray names a worker's process after its task or actor."""
    with suppress(OSError):
        title = Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0].decode(errors="replace")
        if title.startswith("ray::"):
            return title.removeprefix("ray::").strip()
    return f"with PID {pid}"


def _say(work: list[str], said: list[str] | None) -> list[str]:
    if work != said:
        with suppress(OSError):
            os.write(1, f"\n@muster {json.dumps(work)}\n".encode())
    return work


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or repr(error)


def main() -> None:
    said = None
    try:
        drain = Drain(sys.argv[1])
        time.sleep(LOOK_SECONDS)
        while groups := drain.placement_groups():
            said = _say(groups, said)
            time.sleep(LOOK_SECONDS)
        drain.begin()
    except Exception as error:
        _say([f"Ray to accept the drain ({_one_line(error)})"], said)
        return
    while True:
        try:
            work = drain.look()
        except Exception as error:  # The hold stays: a raylet that is too loaded to answer has work.
            work = [f"Ray to say what runs on the node ({_one_line(error)})"] if drain.hold else []
        said = _say(work, said)
        time.sleep(LOOK_SECONDS)


if __name__ == "__main__":
    # A container's user must leave nothing in skylet's folder.
    sys.dont_write_bytecode = True
    sys.path.append(str(Path(__file__).resolve().parents[4]))
    main()
