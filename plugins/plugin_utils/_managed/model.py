"""A managed job as its controller records it. Whatever a restart must know is here."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._spec.model import Aws, ClusterSpec, GroupSettings

UNFINISHED = ("pending", "starting", "running", "recovering", "cancelling")
RETIRED = "-old"
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


@dataclass
class ManagedJob:
    id: int
    name: str
    spec: dict[str, Any]  # with the cluster's name, and paths on the controller
    submitted: float
    resources: str = ""
    run_id: str | None = None
    max_lifetime: float | None = None  # seconds for which it may have nodes, over all attempts
    status: str = "pending"
    reason: str | None = None
    exit_code: int | None = None
    ended: float | None = None
    outcome: str | None = None  # the status that it gets once its outputs are saved
    began: bool = False  # it may have had nodes
    settled: bool = False  # it has ended, and its cluster is gone or kept
    kept: bool = False  # its cluster is stopped and not deleted, since its outputs are not saved
    setback: str | None = None  # what the controller is failing to do, and keeps trying
    setback_since: float | None = None

    recoveries: int = 0
    preemptions: int = 0
    restarts: int = 0
    unexplained: int = 0  # attempts in a row that broke though the cloud saw nothing wrong
    broken_setups: int = 0  # the same for setups, where no step failed either
    waiting_since: float | None = None  # for capacity

    cluster: dict[str, Any] | None = None  # the ClusterInfo whose nodes are watched
    region: str | None = None
    zone: str | None = None
    hardware: str | None = None
    zones_last: list[str] = field(default_factory=list)
    replace_all: bool = False
    lost: list[str] = field(default_factory=list)  # IDs of nodes that no longer run
    doomed: list[dict[str, Any]] = field(default_factory=list)  # Nodes that we have yet to terminate

    attempt_on: dict[str, Any] | None = None  # the ClusterInfo on which an attempt may still run
    attempt_id: int | None = None  # in that head's queue
    attempted: bool = False  # `run` may have begun, so its nodes may have results
    log_start: int = 0  # where that attempt begins in the job's log
    running_since: float | None = None
    seen_running: float = 0  # how long that attempt had run when its head last answered
    held_since: float | None = None
    held: float = 0  # seconds for which it had nodes, before `held_since`
    ran: float = 0  # seconds, over the attempts that have ended

    cost: float = 0  # US dollars until `priced_at`
    price: float | None = 0  # an hour since then; None if the provider names none
    priced_at: float = 0
    unpriced: bool = False

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def attempts(self) -> int:
        return self.recoveries + 1

    def cost_at(self, now: float) -> float:
        return self.cost + (self.price or 0) * max(now - self.priced_at, 0) / 3600

    def set_price(self, price: float | None, now: float) -> None:
        self.cost, self.price, self.priced_at = self.cost_at(now), price, now
        self.unpriced |= price is None

    def held_at(self, now: float) -> float:
        return self.held + (max(now - self.held_since, 0) if self.held_since is not None else 0)

    def set_held(self, has_nodes: bool, now: float) -> None:
        self.held, self.held_since = self.held_at(now), now if has_nodes else None

    def duration_at(self, now: float) -> float:
        """An attempt that is being recovered from has run for as long as it was seen to."""
        if self.running_since is None:
            return self.ran
        return self.ran + (max(now - self.running_since, 0) if self.status == "running" else self.seen_running)

    def describe(self, now: float, cancelled: bool) -> dict[str, Any]:
        shown = ("id", "name", "reason", "exit_code", "resources", "hardware", "region", "zone", "submitted", "ended")
        return {
            **{name: getattr(self, name) for name in (*shown, "run_id", "recoveries", "attempts", "setback")},
            "status": "cancelling" if cancelled and not self.finished else self.status,
            "provider": self.spec["provider"],
            "cluster": self.spec["name"],
            "cluster_deleted": self.settled and not self.kept,
            "cluster_stopped": self.settled and self.kept,
            "total_time": round((self.ended or now) - self.submitted, 3),
            "duration": round(self.duration_at(now), 3),
            "cost": None if self.unpriced else round(self.cost_at(now), 4),
        }


def is_settled(job: Mapping[str, Any]) -> bool:
    """Of a job as `describe` gives it: whether the controller has nothing left to do."""
    return bool(job["cluster_deleted"] or job.get("cluster_stopped"))


def cluster_name(job_name: str, job_id: int, controller: str, limit: int) -> str:
    """`train-7-k3f9`. The end tells it from the clusters of other controllers, and of an earlier one of this name."""
    room = limit - len(RETIRED) - len(controller) - 2
    number = str(job_id) if len(str(job_id)) < room else _base36(job_id)
    words = re.sub(r"[^a-z0-9]+", "-", job_name.lower()).lstrip("0123456789-") or "job"
    return f"{words[: max(room - len(number), 1)].rstrip('-')}-{number}-{controller}"


def _base36(number: int) -> str:
    return (_base36(number // 36) if number >= 36 else "") + _DIGITS[number % 36]


def on_demand(spec: ClusterSpec) -> ClusterSpec:
    def inheriting(group: GroupSettings) -> GroupSettings:
        return replace(group, spot=None, aws=_without_spot_options(group.aws))

    workers = {name: inheriting(group) for name, group in spec.workers.items()}
    return replace(spec, spot=False, head=inheriting(spec.head), workers=workers, aws=_without_spot_options(spec.aws))


def _without_spot_options(aws: Aws) -> Aws:
    kept = {key: value for key, value in aws.run_instances.items() if key != "InstanceMarketOptions"}
    return replace(aws, run_instances=kept)
