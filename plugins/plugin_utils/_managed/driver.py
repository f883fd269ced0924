"""Takes one managed job from whatever its record says to its end.

Every step is safe to repeat, and an intention is saved before it is acted on, so the controller may be killed anywhere.
"""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import format_duration
from ...module_utils._provision.types import ClusterInfo, Node
from ...module_utils._spec.model import Output
from .course import GRACE, Cancelled, Course, Tools, names_of
from .starting import Starter
from .watching import Watcher

SETBACK_LIMIT = 1800.0
# For how long a cluster stays up, and is billed, while its outputs cannot be saved.
SAVE_PATIENCE = 600.0
NOT_SAVED = "its outputs are not all saved"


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
        elif course.must_end:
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
            job.kept, job.outcome = self._may_hold_results, None
            course.attempt.close()
        with suppress(MusterError):
            course.tools.store.save(job)
        (course.context.sleep if course.must_end else course.sleep)(course.next_pause())

    def _cancel(self) -> None:
        course, job = self.course, self.job
        limit = f"it reached autostop.max_lifetime, {format_duration(job.max_lifetime or 0)} over all attempts"
        job.reason = None if self.cancelled.is_set() else limit
        course.save("cancelling")
        course.attempt.end(course.spec, GRACE, course.head_is_gone)
        course.decide("cancelled", job.reason)

    @property
    def _may_hold_results(self) -> bool:
        return bool(self.job.cluster and self.job.attempted and self.course.spec.holds_results)

    def _conclude(self, outcome: str) -> None:
        """Outputs that cannot be saved are tried for a while. After that their cluster is stopped, and kept."""
        course, job = self.course, self.job
        course.attempt.end(course.spec, GRACE, course.head_is_gone)
        problem, lost = self._save_results() if self._may_hold_results else (None, [])
        if outcome == "succeeded" and not course.must_end and any(node.preempted for node in lost):
            job.outcome = job.exit_code = None
            course.recover_from_loss(lost)
            return
        if problem and not course.must_end and course.now() < (job.setback_since or course.now()) + SAVE_PATIENCE:
            raise MusterError(problem)
        job.kept = problem is not None or any(node.alive for node in lost)
        if problem := problem or (f"{names_of(lost)} went away first" if lost else None):
            job.reason = "; ".join(filter(None, [job.reason, f"{NOT_SAVED}: {problem}"]))
            outcome = "failed_controller" if outcome == "succeeded" else outcome
        job.ended = course.now()
        course.save(outcome)

    def _save_results(self) -> tuple[str | None, list[Node]]:
        """What went wrong on the nodes that run, and the nodes that do not."""
        course = self.course
        cluster = course.cluster
        if not cluster:
            return None, []
        lost = course.lost_nodes(cluster)
        try:
            if any(node.state in ("stopping", "stopped") and not node.preempted for node in lost):
                cluster = course.cloud.resume(course.spec, cluster, course.context)
                course.job.cluster = cluster.to_mapping()
                lost = [node for node in lost if node.id not in {n.id for n in cluster.nodes if n.state == "running"}]
            nodes = [node for node in cluster.nodes if node.id not in {each.id for each in lost}]
            course.hosts.save_outputs(course.spec, cluster, nodes, course.folder)
        except MusterError as error:
            return str(error), lost
        return None, lost

    def _clean_up(self) -> None:
        course, job = self.course, self.job
        if job.kept:
            self._save_kept()
        if job.kept:
            self._stop_cluster()
        elif job.began:
            course.delete_cluster()
        course.folder.drop_inputs()
        job.settled = True
        course.log("its cluster is stopped" if job.kept else "its cluster is gone")
        try:
            course.save()
        except MusterError:
            job.settled = False
            raise

    def _save_kept(self) -> None:
        course, job = self.course, self.job
        problem, lost = self._save_results()
        job.kept = problem is not None or any(node.alive for node in lost)
        if not job.kept and not lost and job.outcome:
            job.status, job.reason = job.outcome, (job.reason or "").partition(NOT_SAVED)[0].rstrip("; ") or None
        if job.kept and (cluster := course.cluster) and not all(node.can_stop for node in cluster.nodes):
            job.kept, job.reason = False, f"{job.reason}; {self._rescue(cluster, lost)}"
        # An empty file, which also fits on a full disk. skylet reads it, to keep `down` from deleting the only key.
        mark = course.folder.path / f"kept-cluster.{course.spec.name}"
        with suppress(OSError):
            if job.kept:
                mark.touch()
            else:
                mark.unlink(missing_ok=True)
        course.save()

    def _rescue(self, cluster: ClusterInfo, lost: Sequence[Node]) -> str:
        """Spot nodes that cannot stop must not run for ever, so the controller's disk is the last place to try."""
        course = self.course
        folder, outputs = course.folder.kept / "outputs", course.spec.outputs
        here = [
            output if output.is_local else Output(str(folder / f"not-uploaded-{number}"), output.source)
            for number, output in enumerate(outputs, 1)
        ]
        nodes = [node for node in cluster.nodes if node.id not in {each.id for each in lost}]
        try:
            course.hosts.save_outputs(replace(course.spec, outputs=tuple(here)), cluster, nodes, course.folder)
        except MusterError as error:
            return f"its spot nodes cannot stop, and were deleted with this: {error}"
        return "its spot nodes cannot stop, so the controller has copied them: download the job's logs"

    def _stop_cluster(self) -> None:
        course, job = self.course, self.job
        course.cloud.terminate_nodes(course.spec, course.doomed, course.context)
        course.cloud.stop(course.spec, course.cluster, job.region, course.context)
        job.doomed = []
        job.set_price(0, course.now())
        job.set_held(False, course.now())
