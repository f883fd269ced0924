"""Takes one managed job from whatever its record says to its end.

Every step is safe to repeat, and an intention is saved before it is acted on, so the controller may be killed anywhere.
"""

from __future__ import annotations

import traceback
from contextlib import suppress

from ...module_utils._base.errors import MusterError
from ...module_utils._provision.types import ClusterInfo
from .course import GRACE, Cancelled, Course, Tools, names_of
from .starting import Starter
from .watching import Watcher

SETBACK_LIMIT = 1800.0
FINAL_FLUSH_SECONDS = 1800.0


class Driver:
    def __init__(self, tools: Tools, job_id: int) -> None:
        self.course = Course(tools, job_id)
        self.job, self.cancelled = self.course.job, self.course.cancelled

    def run(self) -> None:
        while not self.job.settled:
            with suppress(Cancelled):
                try:
                    self._step()
                except (MusterError, OSError) as error:
                    self._take_setback(str(error))
                except Exception:
                    self.course.log(traceback.format_exc())
                    self._take_setback("a fault in muster.cluster; see the controller log", patience=0)

    def _step(self) -> None:
        course, job = self.course, self.job
        if job.finished:
            self._clean_up()
        elif job.outcome:
            self._conclude(job.outcome)
        elif self.cancelled.is_set():
            self._cancel()
        elif job.status == "running" and (cluster := course.attempt.cluster):
            Watcher(course).watch(cluster)
        else:
            Starter(course).step()

    def _take_setback(self, problem: str, patience: float = SETBACK_LIMIT) -> None:
        """Keep trying. Only a job that cannot be started is given up, or one that meets a fault of ours."""
        course, job = self.course, self.job
        course.log(f"setback: {problem}")
        job.setback, job.setback_since = problem, job.setback_since or course.now()
        is_stuck = job.status in ("pending", "starting", "recovering") and not job.outcome
        if not job.finished and (is_stuck or not patience) and course.now() >= job.setback_since + patience:
            job.reason, job.ended, job.status = problem, course.now(), "failed_controller"
            course.attempt.close()
        with suppress(MusterError):
            course.tools.store.save(job)
        (course.context.sleep if self.cancelled.is_set() else course.sleep)(course.next_pause())

    def _cancel(self) -> None:
        course = self.course
        self.job.reason = None
        course.save("cancelling")
        course.attempt.end(course.spec, GRACE, course.head_is_gone)
        course.decide("cancelled", None)

    def _conclude(self, outcome: str) -> None:
        """Outputs that cannot be saved keep the cluster, until it goes by itself or the job is cancelled."""
        course = self.course
        job, cluster = self.job, course.cluster
        course.attempt.end(course.spec, GRACE, course.head_is_gone)
        if cluster and job.log_start and outcome in ("succeeded", "failed", "cancelled"):
            problem = self._save_results(cluster)
            if problem and outcome == "succeeded" and not self.cancelled.is_set():
                lost = course.lost_nodes(cluster)
                if not lost:
                    raise MusterError(problem)
                if any(node.preempted for node in lost):
                    job.outcome = job.exit_code = None
                    course.recover_from_loss(lost)
                    return
            if problem:
                job.reason = "; ".join(filter(None, [job.reason, f"its outputs are not all saved: {problem}"]))
                outcome = "failed_controller" if outcome == "succeeded" else outcome
        job.ended = course.now()
        course.save(outcome)

    def _save_results(self, cluster: ClusterInfo) -> str | None:
        course = self.course
        spec = course.spec
        if not spec.outputs and not any(mount.mode == "mount" for mount in spec.file_mounts):
            return None
        try:
            lost = course.lost_nodes(cluster)
            nodes = [node for node in cluster.nodes if node.id not in {each.id for each in lost}]
            course.hosts.flush(spec, cluster, nodes, FINAL_FLUSH_SECONDS)
            course.hosts.save_outputs(spec, cluster, nodes, course.folder)
        except MusterError as error:
            return str(error)
        return f"{names_of(lost)} went away first" if lost else None

    def _clean_up(self) -> None:
        course = self.course
        if self.job.began:
            course.delete_cluster()
        course.folder.drop_inputs()
        self.job.settled = True
        course.log("its cluster is gone")
        try:
            course.save()
        except MusterError:
            self.job.settled = False
            raise
