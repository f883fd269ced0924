"""The runner's side of a job that Ray places. The other side is programs/place.py."""

from __future__ import annotations

import base64
import json
import math
import time
from typing import Any

from ...host import node
from ...host.runtime import Runtime
from ..queue import logs
from ..queue.control import DEFAULT_GRACE
from ..queue.records import Outcome
from . import handover, variables
from .watch import Watch

MARKER = b"@muster "
# How long a job waits for Ray, or for nodes that are gone. While it is pending, the cluster cannot autostop.
PATIENCE = 600.0


def run_placed(watch: Watch) -> Outcome:
    deadline = time.monotonic() + PATIENCE
    errors_path = watch.folder / "placement.log"
    while not watch.ending:
        placement = _Placement(watch)
        if node.ray_listens(node.ray_address(watch.layout)):
            with errors_path.open("wb") as errors:
                command = node.ray_program(watch.layout, "place", placement.driver_variables())
                watch.run(command, placement.request(), placement.on_output, errors.fileno())
            placement.flush()
        if placement.outcome:
            return placement.outcome
        if watch.began:
            lost = Outcome("lost", reason=f"Ray lost track of it. See {errors_path} on the head.")
            return watch.outcome(None) if watch.ending else lost
        if time.monotonic() > deadline:
            return Outcome("failed", reason=f"Ray did not answer for {PATIENCE:g} s. Launch again to repair it.")
        watch.queue.explain_wait(watch.job.id, "waiting for Ray to answer")
        watch.pause(2)
    return watch.outcome(None)


class _Placement:
    def __init__(self, watch: Watch) -> None:
        self.watch, self.job = watch, watch.job
        self.head = node.describe(watch.layout)
        self.outcome: Outcome | None = None
        self.names: list[str] = []
        self.writers: list[logs.RankWriter] = []
        self.unread = b""

    def driver_variables(self) -> dict[str, str]:
        return {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"metadata": variables.ray_metadata(self.job)})}

    def request(self) -> dict[str, Any]:
        runtime = Runtime(self.watch.layout)
        return {
            **{name: self.job.request[name] for name in ("run", "nodes", "cpus", "gpus")},
            "id": self.job.id,
            "address": node.ray_address(self.watch.layout),
            "ip": self.head.ip,
            "start_folder": str(runtime.resolve(".").relative_to(runtime.home)),
            "grace": DEFAULT_GRACE,
            "patience": PATIENCE,
        }

    def on_output(self, data: bytes) -> None:
        *lines, self.unread = (self.unread + data).split(b"\n")
        for line in lines:
            if line.startswith(MARKER):
                event, details = json.loads(line[len(MARKER) :])
                getattr(self, f"_on_{event}")(**details)
        for writer in self.writers:
            writer.flush_if_stale()

    def flush(self) -> None:
        for writer in self.writers:
            writer.flush()

    def _on_waiting(self, reason: str) -> None:
        self.watch.queue.explain_wait(self.job.id, reason)

    def _on_refused(self, reason: str) -> None:
        self.outcome = self.watch.outcome(None, reason)

    def _on_placed(self, places: list[dict[str, Any]]) -> None:
        """Ranks follow the cluster's own order, so the head is rank 0 whenever it takes part."""
        known = {peer.ip: (index, peer.name) for index, peer in enumerate(self.head.cluster_nodes)}
        places.sort(key=lambda place: known.get(place["ip"], (len(known), place["ip"])))
        ips = [place["ip"] for place in places]
        self.names = [known[ip][1] if ip in known else ip for ip in ips]
        if not handover.begin_on_own_files(self.watch, self.names):
            return
        if len(places) > 1:
            self.writers = [logs.RankWriter(self.watch.folder, rank) for rank in range(len(places))]
        shared = variables.recipe(self.watch.layout, self.job, self.head)
        ranks = [
            {"bundle": place["bundle"], "recipe": variables.for_rank(self.job, shared, ips, rank, self._gpus(place))}
            for rank, place in enumerate(places)
        ]
        self.watch.tell(ranks)

    def _gpus(self, place: dict[str, Any]) -> int:
        return math.ceil(float(self.job.request["gpus"] if self.job.reserves else place["gpus"]))

    def _on_output(self, rank: int, data: str) -> None:
        if self.writers:
            self.writers[rank].write(base64.b64decode(data))
        else:
            logs.append(logs.log_path(self.watch.folder), base64.b64decode(data))

    def _on_ended(self, rank: int | None, exit_code: int | None) -> None:
        """`rank` is the first that failed, if any did; one without an exit code was lost."""
        who = "" if rank is None else f"rank {rank} on {self.names[rank]}"
        if exit_code is None and not self.watch.ending:
            self.outcome = Outcome("lost", reason=f"{who} was lost with its node or its Ray worker")
        else:
            reason = f"{who} exited with status {exit_code}" if who and self.writers else None
            self.outcome = self.watch.outcome(exit_code, reason)
