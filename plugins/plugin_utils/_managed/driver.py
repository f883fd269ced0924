"""Takes one managed job from whatever its record says to its end.

Every step is safe to repeat, and an intention is saved before it is acted on, so the controller may be killed anywhere.
"""

from __future__ import annotations

import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import format_duration
from ...module_utils._provision import errors
from ...module_utils._provision.types import ClusterInfo, Node
from ...module_utils._spec.model import ClusterSpec
from ...module_utils._spec.parse import parse_spec
from .._node.client import NodeError
from .attempt import Attempt
from .cloud import Cloud
from .hosts import Hosts, Sighting
from .model import on_demand
from .store import Store

PROBE_SECONDS = 2.0
SILENCE_LIMIT = 300.0  # a head that the cloud calls running, and that answers no probe for this long, is replaced
CLOUD_LAG = 10.0  # a job can die of a preemption this long before the cloud reports it
SETBACK_LIMIT = 1800.0
MAX_UNEXPLAINED = 3
GRACE, NOTICE_GRACE = 10.0, 90.0  # from TERM to KILL
FINAL_FLUSH_SECONDS = 1800.0
_PASSING = (errors.RegionError, errors.ZoneError, errors.NotYetError, errors.CleanupError)


class Cancelled(BaseException):
    """Leaves a wait at once, with no rollback: the whole cluster is deleted next."""


@dataclass(frozen=True)
class Tools:
    """What the drivers of all jobs share."""

    store: Store
    cloud: Cloud
    hosts: Hosts
    context: Context
    probes: Executor
    launch_slots: threading.Semaphore
    now: Callable[[], float] = time.time


class Driver:
    def __init__(self, tools: Tools, job_id: int) -> None:
        self.tools, self.cloud, self.hosts, self.now = tools, tools.cloud, tools.hosts, tools.now
        self.job, self.folder = tools.store.load(job_id), tools.store.folder(job_id)
        self.cancelled = threading.Event()
        self.log = partial(self.folder.record, "controller")
        self.context = replace(tools.context, progress=partial(self.folder.record, "provision"), warn=self.log)
        self.attempt = Attempt(self.job, self.folder, self.hosts, self.context, self.now)
        self._asked_spec = parse_spec(self.job.spec)
        self._watched_since = self.context.monotonic()
        self._pause = 0.0

    @property
    def spec(self) -> ClusterSpec:
        limit = self._asked_spec.managed.on_demand_after
        return on_demand(self._asked_spec) if limit and self.job.preemptions >= limit else self._asked_spec

    @property
    def cluster(self) -> ClusterInfo | None:
        return ClusterInfo.from_mapping(self.job.cluster) if self.job.cluster else None

    def run(self) -> None:
        while not self.job.settled:
            with suppress(Cancelled):
                try:
                    self._step()
                except (MusterError, OSError) as error:
                    self._take_setback(str(error))
                except Exception:
                    self.log(traceback.format_exc())
                    self._take_setback("a fault in muster.cluster; see the controller log", patience=0)

    def _step(self) -> None:
        job = self.job
        if job.finished:
            self._clean_up()
        elif job.outcome:
            self._conclude(job.outcome)
        elif self.cancelled.is_set():
            self._cancel()
        elif job.status == "running" and (cluster := self.attempt.cluster):
            self._watch(cluster)
        else:
            self._start()

    def _save(self, status: str | None = None) -> None:
        """Saving means that there was progress, so a setback is over."""
        job = self.job
        if status and status != job.status:
            job.status = status
            self.log(f"{status}: {job.reason}" if job.reason else status)
        job.setback = job.setback_since = None
        self.tools.store.save(job)

    def _sleep(self, seconds: float) -> None:
        """Until then, or until the job is cancelled."""
        until = self.context.monotonic() + seconds
        while not (self.cancelled.is_set() and not self.job.outcome):
            left = until - self.context.monotonic()
            if left <= 0:
                return
            self.tools.context.sleep(min(left, 1))
        raise Cancelled

    def _next_pause(self) -> float:
        self._pause = min(self._pause * 2 or 5, 60)
        return self._pause

    def _take_setback(self, problem: str, patience: float = SETBACK_LIMIT) -> None:
        """Keep trying. Only a job that cannot be started is given up, or one that meets a fault of ours."""
        job = self.job
        self.log(f"setback: {problem}")
        job.setback, job.setback_since = problem, job.setback_since or self.now()
        is_stuck = job.status in ("pending", "starting", "recovering") and not job.outcome
        if not job.finished and (is_stuck or not patience) and self.now() >= job.setback_since + patience:
            job.reason, job.ended, job.status = problem, self.now(), "failed_controller"
            self.attempt.close()
        with suppress(MusterError):
            self.tools.store.save(job)
        (self.context.sleep if self.cancelled.is_set() else self._sleep)(self._next_pause())

    def _start(self) -> None:
        self.attempt.ask_to_end(self._grace)
        with self._launch_slot():
            if self.job.status == "pending":
                self.job.began = True
                self._save("starting")
            pause = self._launch()
        self._sleep(pause)

    @property
    def _grace(self) -> float:
        return NOTICE_GRACE if self.job.doomed else GRACE

    @contextmanager
    def _launch_slot(self) -> Iterator[None]:
        while not self.tools.launch_slots.acquire(blocking=False):
            self._sleep(1)
        try:
            yield
        finally:
            self.tools.launch_slots.release()

    def _launch(self) -> float:
        """Returns how long to wait before the next step."""
        job, interruptible = self.job, replace(self.context, sleep=self._sleep)
        if job.replace_all:
            self.attempt.end(self.spec, self._grace, self._head_is_gone)
            self._delete_cluster()
            self._save()
        if job.doomed:
            self.cloud.retire(self.spec, self._doomed, interruptible)
        try:
            cluster = self.cloud.provision(self.spec, job.zones_last, job.region, interruptible)
        except errors.ProvisionError as error:
            return self._after_refusal(error)
        self._adopt(cluster)
        if self._clear_last_attempt():
            self._set_up(cluster)
        return 0

    def _after_refusal(self, error: errors.ProvisionError) -> float:
        job, spec = self.job, self.spec
        self.context.progress(str(error))
        if isinstance(error, _PASSING):
            raise error
        never_ran = job.hardware is None
        has_nodes = self.cloud.has_nodes(spec, job.region) if job.cluster else False
        if isinstance(error, errors.NoPlaceError) and has_nodes:
            self.log(f"{job.zone} has no room for the lost nodes, so the whole cluster moves")
            job.replace_all, job.zones_last = True, [job.zone] if job.zone else []
            self._save()
        elif isinstance(error, errors.NoPlaceError):
            return self._wait_for_capacity(str(error), hopeless=never_ran and not error.may_pass)
        elif never_ran:
            self._decide("failed_prechecks", str(error))
        else:
            # A cluster that cannot be mended, such as one whose head is being deleted, can still be replaced.
            job.replace_all = isinstance(error, errors.ClusterConflictError) and job.setback is not None
            raise error
        return 0

    def _wait_for_capacity(self, refusal: str, hopeless: bool) -> float:
        job = self.job
        job.waiting_since = job.waiting_since or self.now()
        self._clear_last_attempt()
        limit = self.spec.managed.capacity_timeout
        left = float("inf") if limit is None else job.waiting_since + limit - self.now()
        if hopeless or left <= 0:
            waited = "" if hopeless else f"No capacity for {format_duration(limit or 0)}. "
            self._decide("failed_no_resource", waited + refusal)
            return 0
        job.reason = "waiting for capacity"
        job.set_price(0, self.now())
        self._save()
        return min(self._next_pause(), left)

    def _adopt(self, cluster: ClusterInfo) -> None:
        job = self.job
        job.cluster, job.region, job.zone = cluster.to_mapping(), cluster.region, cluster.zone
        job.hardware, job.waiting_since = _describe_hardware(cluster), None
        job.reason = None if job.reason == "waiting for capacity" else job.reason
        job.set_price(cluster.price, self.now())
        self._watched_since = self.context.monotonic()
        self._save()

    def _clear_last_attempt(self) -> bool:
        """Two attempts must never run at once. If the last one cannot be seen to end, its nodes go."""
        job = self.job
        job.replace_all = not self.attempt.end(self.spec, self._grace, self._head_is_gone)
        self._save()
        self.cloud.terminate_nodes(self.spec, self._doomed, self.context)
        job.doomed, job.lost = [], []
        self._save()
        return not job.replace_all

    @property
    def _doomed(self) -> list[Node]:
        return list(map(Node.from_mapping, self.job.doomed))

    def _head_is_gone(self, cluster: ClusterInfo) -> bool:
        with suppress(MusterError):
            return any(node.id == cluster.head.id for node in self._lost_nodes(cluster))
        return False

    def _set_up(self, cluster: ClusterInfo) -> None:
        job = self.job

        def give_up() -> bool:
            return self.cancelled.is_set() or bool(self._losses_so_far(cluster))

        failure = self.hosts.set_up(self.spec, cluster, self.folder, give_up)
        if self.cancelled.is_set():
            return
        if lost := self._explained_by_cloud(cluster) if failure else self._losses_so_far(cluster):
            self._recover_from_loss(lost)
        elif failure and (failure.in_a_step or job.unexplained + 1 >= MAX_UNEXPLAINED):
            self._decide("failed_setup", failure.message)
        elif failure:
            job.unexplained += 1
            raise MusterError(failure.message)
        else:
            job.reason, self._pause = None, 0
            self.attempt.open()
            self._save("running")

    def _lost_nodes(self, cluster: ClusterInfo) -> list[Node]:
        return self.cloud.lost_nodes(self.spec, cluster, self._watched_since)

    def _losses_so_far(self, cluster: ClusterInfo) -> list[Node]:
        """Costs no call of its own while all is well."""
        with suppress(MusterError):
            if not self.cloud.looks_whole(self._asked_spec, cluster, self._watched_since):
                return self._lost_nodes(cluster)
        return []

    def _explained_by_cloud(self, cluster: ClusterInfo) -> list[Node]:
        """Asked before a failure is blamed on the user."""
        lost = self._lost_nodes(cluster)
        if not lost and cluster.provider != "local":
            self._sleep(CLOUD_LAG)
            lost = self._lost_nodes(cluster)
        return lost

    def _watch(self, cluster: ClusterInfo) -> None:
        heard = self.context.monotonic()
        while self.job.status == "running" and not self.job.outcome:
            if lost := self._losses_so_far(cluster):
                self._recover_from_loss(lost)
                return
            sighting = self._probe(cluster)
            if sighting:
                heard = self.context.monotonic()
                self._act_on(sighting, cluster)
            elif self.context.monotonic() > heard + SILENCE_LIMIT:
                self._recover_from_silence(cluster)
            if self.job.status == "running" and not self.job.outcome:
                self._sleep(0 if sighting and sighting.more else PROBE_SECONDS)

    def _probe(self, cluster: ClusterInfo) -> Sighting | None:
        """A call to a head that has gone hangs, so it is made aside while the cloud's listing is watched."""
        job = self.job
        try:
            if job.attempt_id is None:
                job.attempt_id = self.attempt.submit(self.spec, cluster)
                self._save()
            probe = self.tools.probes.submit(self.hosts.look, cluster, job.attempt_id, self.attempt.offset)
            while not wait([probe], timeout=1).done:
                if self.cancelled.is_set() or self._losses_so_far(cluster):
                    return None
            return probe.result()
        except NodeError as error:
            self.log(f"no answer from the head: {error}")
            if error.kind == "unfit":
                self.attempt.close()
                self._decide("failed_prechecks", str(error))
            return None

    def _act_on(self, sighting: Sighting, cluster: ClusterInfo) -> None:
        if self.attempt.take_in(sighting) or self.job.setback:
            self._save()
        seen, noticed = sighting.job, [node for node in cluster.nodes if node.id in sighting.noticed]
        if noticed and seen.status != "succeeded":
            self.job.doomed = [node.to_mapping() for node in noticed]
            self._recover(f"{_names(noticed)} got a spot interruption notice", preempted=True)
        elif seen.finished and not sighting.more:
            self._judge(sighting, cluster)

    def _judge(self, sighting: Sighting, cluster: ClusterInfo) -> None:
        job, seen = self.job, sighting.job
        if seen.status != "succeeded" and (lost := self._explained_by_cloud(cluster)):
            self._recover_from_loss(lost)
            return
        self.attempt.close(seen)
        why = seen.reason or f"exit code {seen.exit_code}"
        job.unexplained = job.unexplained + 1 if seen.status == "lost" else 0
        if seen.status == "lost" and job.unexplained < MAX_UNEXPLAINED:
            self._recover(why)
        elif seen.status == "failed" and job.restarts < self.spec.managed.restarts:
            job.restarts += 1
            self._recover(f"it failed ({why}); restart {job.restarts} of {self.spec.managed.restarts}")
        else:
            job.exit_code = seen.exit_code
            reasons = {"succeeded": None, "cancelled": "it was cancelled on its cluster"}
            self._decide("failed" if seen.status == "lost" else seen.status, reasons.get(seen.status, why))

    def _recover_from_silence(self, cluster: ClusterInfo) -> None:
        """If the cloud does not answer either, the fault may be the controller's, and this raises."""
        if lost := self._lost_nodes(cluster):
            self._recover_from_loss(lost)
            return
        self.job.replace_all, self.job.lost = True, [node.id for node in cluster.nodes]
        self._recover(f"its head did not answer for {format_duration(SILENCE_LIMIT)}")

    def _recover_from_loss(self, lost: Sequence[Node]) -> None:
        job, preempted = self.job, any(node.preempted for node in lost)
        job.lost, job.unexplained = [node.id for node in lost], 0
        job.replace_all = any(node.state == "error" for node in lost)
        if job.attempt_on and any(node.role == "head" for node in lost):
            self.attempt.close()
        cause = "preempted" if preempted else f"{lost[0].state}: {lost[0].end_reason or 'no reason given'}"
        self._recover(f"{_names(lost)} {'was' if len(lost) == 1 else 'were'} {cause}", preempted)

    def _recover(self, reason: str, preempted: bool = False) -> None:
        job, before = self.job, self.spec
        job.recoveries, job.reason, self._pause = job.recoveries + 1, reason, 0
        if preempted:
            job.preemptions, job.zones_last = job.preemptions + 1, [job.zone] if job.zone else []
        if self.spec != before:
            job.replace_all, job.reason = True, f"{reason}; moving to on-demand nodes"
        self.log(f"recovery {job.recoveries}: {job.reason}")
        self._save("recovering")

    def _cancel(self) -> None:
        self.job.reason = None
        self._save("cancelling")
        self.attempt.end(self.spec, GRACE, self._head_is_gone)
        self._decide("cancelled", None)

    def _decide(self, outcome: str, reason: str | None) -> None:
        self.job.outcome, self.job.reason = outcome, reason
        self._save()

    def _conclude(self, outcome: str) -> None:
        """Outputs that cannot be saved keep the cluster, until it goes by itself or the job is cancelled."""
        job, cluster = self.job, self.cluster
        self.attempt.end(self.spec, GRACE, self._head_is_gone)
        if cluster and job.log_start and outcome in ("succeeded", "failed", "cancelled"):
            problem = self._save_results(cluster)
            if problem and outcome == "succeeded" and not self.cancelled.is_set():
                lost = self._lost_nodes(cluster)
                if not lost:
                    raise MusterError(problem)
                if any(node.preempted for node in lost):
                    job.outcome = job.exit_code = None
                    self._recover_from_loss(lost)
                    return
            if problem:
                job.reason = "; ".join(filter(None, [job.reason, f"its outputs are not all saved: {problem}"]))
                outcome = "failed_controller" if outcome == "succeeded" else outcome
        job.ended = self.now()
        self._save(outcome)

    def _save_results(self, cluster: ClusterInfo) -> str | None:
        spec = self.spec
        if not spec.outputs and not any(mount.mode == "mount" for mount in spec.file_mounts):
            return None
        try:
            lost = self._lost_nodes(cluster)
            nodes = [node for node in cluster.nodes if node.id not in {each.id for each in lost}]
            self.hosts.flush(spec, cluster, nodes, FINAL_FLUSH_SECONDS)
            self.hosts.save_outputs(spec, cluster, nodes, self.folder)
        except MusterError as error:
            return str(error)
        return f"{_names(lost)} went away first" if lost else None

    def _clean_up(self) -> None:
        if self.job.began:
            self._delete_cluster()
        self.folder.drop_inputs()
        self.job.settled = True
        self.log("its cluster is gone")
        try:
            self._save()
        except MusterError:
            self.job.settled = False
            raise

    def _delete_cluster(self) -> None:
        job = self.job
        self.cloud.terminate_nodes(self.spec, self._doomed, self.context)
        self.cloud.delete(self.spec, self.cluster, job.region, self.context)
        job.cluster, job.doomed, job.lost, job.replace_all = None, [], [], False
        job.set_price(0, self.now())


def _names(nodes: Sequence[Node]) -> str:
    return ", ".join(f"{node.name.removeprefix(f'{node.cluster}-')} ({node.id})" for node in nodes)


def _describe_hardware(cluster: ClusterInfo) -> str:
    kinds = Counter(f"{node.instance_type or cluster.provider}{' spot' * node.spot}" for node in cluster.nodes)
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
