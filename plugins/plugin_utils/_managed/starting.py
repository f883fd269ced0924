"""The states pending, starting and recovering: from no nodes, or too few, to an attempt that may begin."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import format_duration
from ...module_utils._provision import errors
from ...module_utils._provision.types import ClusterInfo
from .course import GRACE, MAX_UNEXPLAINED, Course

NOTICE_GRACE = 90.0  # of the two minutes that a notice gives
_PASSING = (errors.RegionError, errors.ZoneError, errors.NotYetError, errors.CleanupError)


class Starter:
    def __init__(self, course: Course) -> None:
        self.course, self.job = course, course.job

    def step(self) -> None:
        course = self.course
        course.attempt.ask_to_end(self._grace)
        with self._launch_slot():
            if self.job.status == "pending":
                self.job.began = True
                course.save("starting")
            pause = self._launch()
        course.sleep(pause)

    @property
    def _grace(self) -> float:
        return NOTICE_GRACE if self.job.doomed else GRACE

    @contextmanager
    def _launch_slot(self) -> Iterator[None]:
        course = self.course
        while not course.tools.launch_slots.acquire(blocking=False):
            course.sleep(1)
        try:
            yield
        finally:
            course.tools.launch_slots.release()

    def _launch(self) -> float:
        """Returns how long to wait before the next step."""
        course = self.course
        job, interruptible = self.job, replace(course.context, sleep=course.sleep)
        if job.replace_all:
            course.attempt.end(course.spec, self._grace, course.head_is_gone)
            if cluster := course.cluster:
                course.save_interrupted(cluster, cluster.nodes)
            course.delete_cluster()
            course.save()
        if job.doomed:
            course.cloud.retire(course.spec, course.doomed, interruptible)
        try:
            cluster = course.cloud.provision(course.spec, job.zones_last, job.region, interruptible)
        except errors.ProvisionError as error:
            return self._after_refusal(error)
        self._adopt(cluster)
        if self._clear_last_attempt():
            self._set_up(cluster)
        return 0

    def _after_refusal(self, error: errors.ProvisionError) -> float:
        course = self.course
        job, spec = self.job, course.spec
        course.context.progress(str(error))
        if isinstance(error, _PASSING):
            raise error
        never_ran = job.hardware is None
        has_nodes = course.cloud.has_nodes(spec, job.region) if job.cluster else False
        if isinstance(error, errors.NoPlaceError) and has_nodes:
            course.log(f"{job.zone} has no room for the lost nodes, so the whole cluster moves")
            job.replace_all, job.zones_last = True, [job.zone] if job.zone else []
            course.save()
        elif isinstance(error, errors.NoPlaceError):
            may_pass = error.may_pass or (error.over_quota and course.tools.store.others_have_nodes(job.id))
            return self._wait_for_capacity(str(error), hopeless=never_ran and not may_pass)
        elif never_ran:
            course.decide("failed_prechecks", str(error))
        else:
            # A cluster that cannot be mended, such as one whose head is being deleted, can still be replaced.
            job.replace_all = isinstance(error, errors.ClusterConflictError) and job.setback is not None
            raise error
        return 0

    def _wait_for_capacity(self, refusal: str, hopeless: bool) -> float:
        course, job = self.course, self.job
        job.waiting_since = job.waiting_since or course.now()
        self._clear_last_attempt()
        limit = course.spec.managed.capacity_timeout
        left = float("inf") if limit is None else job.waiting_since + limit - course.now()
        if hopeless or left <= 0:
            waited = "" if hopeless else f"No capacity for {format_duration(limit or 0)}. "
            course.decide("failed_no_resource", waited + refusal)
            return 0
        job.reason = "waiting for capacity"
        job.set_price(0, course.now())
        job.set_held(False, course.now())
        course.save()
        return min(course.next_pause(), left)

    def _adopt(self, cluster: ClusterInfo) -> None:
        course, job = self.course, self.job
        job.cluster, job.region, job.zone = cluster.to_mapping(), cluster.region, cluster.zone
        job.hardware, job.waiting_since = _describe_hardware(cluster), None
        job.reason = None if job.reason == "waiting for capacity" else job.reason
        job.set_price(cluster.price, course.now())
        job.set_held(True, course.now())
        course.watched_since = course.context.monotonic()
        course.save()

    def _clear_last_attempt(self) -> bool:
        """Two attempts must never run at once. If the last one cannot be seen to end, its nodes go."""
        course, job = self.course, self.job
        ran_on = course.attempt.cluster
        job.replace_all = not course.attempt.end(course.spec, self._grace, course.head_is_gone)
        course.save()
        course.save_interrupted(ran_on, course.doomed)
        course.cloud.terminate_nodes(course.spec, course.doomed, course.context)
        job.doomed, job.lost = [], []
        course.save()
        return not job.replace_all

    def _set_up(self, cluster: ClusterInfo) -> None:
        course, job = self.course, self.job

        def give_up() -> bool:
            return course.must_end or bool(course.losses_so_far(cluster))

        failure = course.hosts.set_up(course.spec, cluster, course.folder, give_up)
        if course.must_end:
            return
        if lost := course.explained_by_cloud(cluster) if failure else course.losses_so_far(cluster):
            course.recover_from_loss(lost)
        elif failure and (failure.in_a_step or job.broken_setups + 1 >= MAX_UNEXPLAINED):
            course.decide("failed_setup", failure.message)
        elif failure:
            job.broken_setups += 1
            raise MusterError(failure.message)
        else:
            job.reason, job.broken_setups, course.pause = None, 0, 0
            course.attempt.open()
            course.save("running")


def _describe_hardware(cluster: ClusterInfo) -> str:
    kinds = Counter(f"{node.instance_type or cluster.provider}{' spot' * node.spot}" for node in cluster.nodes)
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
