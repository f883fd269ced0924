"""The state running. Only the cloud's word, or a long silence, is taken to mean that nodes are lost."""

from __future__ import annotations

from concurrent.futures import wait

from ...module_utils._base.table import format_duration
from ...module_utils._provision.types import ClusterInfo
from .._setup.client import NodeError
from .course import MAX_UNEXPLAINED, Course, names_of
from .hosts import Sighting

PROBE_SECONDS = 2.0
SILENCE_LIMIT = 300.0  # a head that the cloud calls running, and that answers no probe for this long, is replaced


class Watcher:
    def __init__(self, course: Course) -> None:
        self.course, self.job = course, course.job

    def watch(self, cluster: ClusterInfo) -> None:
        course = self.course
        heard = course.context.monotonic()
        while self.job.status == "running" and not self.job.outcome:
            if lost := course.losses_so_far(cluster):
                course.recover_from_loss(lost)
                return
            sighting = self._probe(cluster)
            if sighting:
                heard = course.context.monotonic()
                self._act_on(sighting, cluster)
            elif course.context.monotonic() > heard + SILENCE_LIMIT:
                self._recover_from_silence(cluster)
            if self.job.status == "running" and not self.job.outcome:
                course.sleep(0 if sighting and sighting.more else PROBE_SECONDS)

    def _probe(self, cluster: ClusterInfo) -> Sighting | None:
        """A call to a head that has gone hangs, so it is made aside while the cloud's listing is watched."""
        course, job = self.course, self.job
        try:
            if job.attempt_id is None:
                job.attempt_id = course.attempt.submit(course.spec, cluster)
                course.save()
            probe = course.tools.probes.submit(course.hosts.look, cluster, job.attempt_id, course.attempt.offset)
            while not wait([probe], timeout=1).done:
                if course.must_end or course.losses_so_far(cluster):
                    return None
            return probe.result()
        except NodeError as error:
            course.log(f"no answer from the head: {error}")
            if error.kind == "unfit":
                course.attempt.close()
                course.decide("failed_prechecks", str(error))
            return None

    def _act_on(self, sighting: Sighting, cluster: ClusterInfo) -> None:
        course = self.course
        if course.attempt.take_in(sighting) or self.job.setback:
            course.save()
        seen, noticed = sighting.job, [node for node in cluster.nodes if node.id in sighting.noticed]
        if noticed and seen.status != "succeeded":
            self.job.doomed = [node.to_mapping() for node in noticed]
            course.recover(f"{names_of(noticed)} got a spot interruption notice", preempted=True)
        elif seen.finished and not sighting.more:
            self._judge(sighting, cluster)

    def _judge(self, sighting: Sighting, cluster: ClusterInfo) -> None:
        course = self.course
        job, seen = self.job, sighting.job
        if seen.status != "succeeded" and (lost := course.explained_by_cloud(cluster)):
            course.recover_from_loss(lost)
            return
        course.attempt.close(seen)
        why = seen.reason or f"exit code {seen.exit_code}"
        job.unexplained = job.unexplained + 1 if seen.status == "lost" else 0
        if seen.status == "lost" and job.unexplained < MAX_UNEXPLAINED:
            course.recover(why)
        elif seen.status == "failed" and job.restarts < course.spec.managed.restarts:
            job.restarts += 1
            course.recover(f"it failed ({why}); restart {job.restarts} of {course.spec.managed.restarts}")
        else:
            job.exit_code = seen.exit_code
            reasons = {"succeeded": None, "cancelled": "it was cancelled on its cluster"}
            course.decide("failed" if seen.status == "lost" else seen.status, reasons.get(seen.status, why))

    def _recover_from_silence(self, cluster: ClusterInfo) -> None:
        """If the cloud does not answer either, the fault may be the controller's, and this raises."""
        course, job = self.course, self.job
        if lost := course.lost_nodes(cluster):
            course.recover_from_loss(lost)
            return
        job.replace_all, job.lost = True, [node.id for node in cluster.nodes]
        why = f"its head did not answer for {format_duration(SILENCE_LIMIT)}"
        # A job that takes all of its head's memory does so on every new cluster.
        job.unexplained += 1
        if job.unexplained < MAX_UNEXPLAINED:
            course.recover(why)
        else:
            course.decide("failed", f"{why}, and {job.unexplained} attempts in a row were lost. Does it fit in memory?")
