"""A managed job in the hands of the job controller: its record, its nodes, and the turns that it can take."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ....module_utils._base.context import Context
from ....module_utils._base.errors import MusterError
from ....module_utils._provision.types import ClusterInfo, Node
from ....module_utils._spec.model import Aws, ClusterSpec, GroupSettings
from ....module_utils._spec.parse import parse_spec
from ..model import JobStatus
from .attempt import Attempt
from .cloud import Cloud
from .hosts import Hosts
from .store import Store

CLOUD_LAG = 10.0  # a job can die of a preemption this long before the cloud reports it
MAX_UNEXPLAINED = 3
GRACE = 10.0  # from TERM to KILL


class Cancelled(BaseException):
    """Leaves a wait at once, with no rollback: the whole cluster is deleted next."""


@dataclass(frozen=True)
class Shared:
    """What the drivers of all jobs share."""

    store: Store
    cloud: Cloud
    hosts: Hosts
    context: Context
    probes: Executor
    launch_slots: threading.Semaphore
    now: Callable[[], float] = time.time


class JobRun:
    def __init__(self, shared: Shared, job_id: int) -> None:
        self.shared, self.cloud, self.hosts, self.now = shared, shared.cloud, shared.hosts, shared.now
        self.job, self.folder = shared.store.load(job_id), shared.store.folder(job_id)
        self.cancelled = threading.Event()
        self.log = partial(self.folder.record, "controller")
        self.context = replace(shared.context, progress=partial(self.folder.record, "provision"), warn=self.log)
        self.attempt = Attempt(self.job, self.folder, self.hosts, self.context, self.now)
        self._asked_spec = parse_spec(self.job.spec)
        self.watched_since = self.context.monotonic()
        self.pause = 0.0

    @property
    def spec(self) -> ClusterSpec:
        limit = self._asked_spec.managed.on_demand_after
        return on_demand(self._asked_spec) if limit and self.job.preemptions >= limit else self._asked_spec

    @property
    def is_past_lifetime(self) -> bool:
        limit = self.job.max_lifetime
        return limit is not None and self.job.held_at(self.now()) >= limit

    @property
    def must_end(self) -> bool:
        return self.cancelled.is_set() or self.is_past_lifetime

    def save(self, status: JobStatus | None = None) -> None:
        """Saving means that there was progress, so a setback is over."""
        job = self.job
        if status and status is not job.status:
            job.status = status
            self.log(f"{status}: {job.reason}" if job.reason else str(status))
        job.last_error = job.failing_since = None
        self.shared.store.save(job)

    def sleep(self, seconds: float) -> None:
        """Until then, or until the job must end."""
        until = self.context.monotonic() + seconds
        while self.job.outcome or self.job.finished or not self.must_end:
            left = until - self.context.monotonic()
            if left <= 0:
                return
            self.shared.context.sleep(min(left, 1))
        raise Cancelled

    def next_pause(self) -> float:
        self.pause = min(self.pause * 2 or 5, 60)
        return self.pause

    def head_is_gone(self, cluster: ClusterInfo) -> bool:
        with suppress(MusterError):
            return any(node.id == cluster.head.id for node in self.lost_nodes(cluster))
        return False

    def lost_nodes(self, cluster: ClusterInfo) -> list[Node]:
        return self.cloud.lost_nodes(self.spec, cluster, self.watched_since)

    def losses_so_far(self, cluster: ClusterInfo) -> list[Node]:
        """Costs no call of its own while all is well."""
        with suppress(MusterError):
            if not self.cloud.looks_whole(self._asked_spec, cluster, self.watched_since):
                return self.lost_nodes(cluster)
        return []

    def explained_by_cloud(self, cluster: ClusterInfo) -> list[Node]:
        """Asked before a failure is blamed on the user."""
        lost = self.lost_nodes(cluster)
        if not lost and cluster.provider != "local":
            self.sleep(CLOUD_LAG)
            lost = self.lost_nodes(cluster)
        return lost

    def recover_from_loss(self, lost: Sequence[Node]) -> None:
        job, preempted = self.job, any(node.preempted for node in lost)
        job.lost, job.unexplained, job.broken_setups = [node.id for node in lost], 0, 0
        job.replace_all = any(node.state == "error" for node in lost)
        if cluster := self.job.cluster:
            left = tuple(node for node in cluster.nodes if node.id not in job.lost)
            job.set_price(replace(cluster, nodes=left).price, self.now())
        if job.attempt_on and any(node.role == "head" for node in lost):
            self.attempt.close()
        cause = "preempted" if preempted else f"{lost[0].state}: {lost[0].end_reason or 'no reason given'}"
        self.recover(f"{names_of(lost)} {'was' if len(lost) == 1 else 'were'} {cause}", preempted)

    def recover(self, reason: str, preempted: bool = False) -> None:
        job, before = self.job, self.spec
        job.recoveries, job.reason, self.pause = job.recoveries + 1, reason, 0
        if preempted:
            job.preemptions, job.zones_last = job.preemptions + 1, [job.zone] if job.zone else []
        if self.spec != before:
            job.replace_all, job.reason = True, f"{reason}; moving to on-demand nodes"
        self.log(f"recovery {job.recoveries}: {job.reason}")
        self.save(JobStatus.RECOVERING)

    def decide(self, outcome: JobStatus, reason: str | None) -> None:
        self.job.outcome, self.job.reason = outcome, reason
        self.save()

    def save_interrupted(self, cluster: ClusterInfo | None, nodes: Sequence[Node]) -> None:
        """From nodes that a recovery is about to delete. What they cannot give, the next attempt makes again."""
        answering = [node for node in nodes if node.id not in self.job.lost]
        if cluster and answering and self.job.attempted and self.spec.outputs:
            try:
                self.hosts.save_outputs(self.spec, cluster, answering, self.folder)
            except MusterError as error:
                self.log(f"the outputs of the interrupted attempt are not all saved: {error}")

    def delete_cluster(self) -> None:
        job = self.job
        self.cloud.terminate_nodes(self.spec, self.job.to_terminate, self.context)
        self.cloud.delete(self.spec, self.job.cluster, job.region, self.context)
        job.cluster, job.to_terminate, job.lost, job.replace_all = None, [], [], False
        job.release_nodes(self.now())


def on_demand(spec: ClusterSpec) -> ClusterSpec:
    def inheriting(group: GroupSettings) -> GroupSettings:
        return replace(group, spot=None, aws=_without_spot_options(group.aws))

    workers = {name: inheriting(group) for name, group in spec.workers.items()}
    return replace(spec, spot=False, head=inheriting(spec.head), workers=workers, aws=_without_spot_options(spec.aws))


def _without_spot_options(aws: Aws) -> Aws:
    kept = {key: value for key, value in aws.run_instances.items() if key != "InstanceMarketOptions"}
    return replace(aws, run_instances=kept)


def names_of(nodes: Sequence[Node]) -> str:
    return ", ".join(f"{node.name.removeprefix(f'{node.cluster}-')} ({node.id})" for node in nodes)
