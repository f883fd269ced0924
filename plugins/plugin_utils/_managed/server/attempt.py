"""One run of a managed job on a cluster: its beginning, its log and its end."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ....module_utils._base.context import Context
from ....module_utils._base.errors import MusterError
from ....module_utils._provision.types import ClusterInfo
from ....module_utils._spec.model import ClusterSpec
from ..._setup.jobs import Job
from .hosts import Hosts, PollResult
from .record import JobRecord
from .store import JobFolder

# Beyond its grace, this long for the head to say that an attempt has ended.
END_PATIENCE = 120.0
FLUSH_SECONDS = 60.0
RECORD_EVERY = 60.0  # seconds of running time that a job controller which is killed may forget


class Attempt:
    """It changes the job's record, and leaves saving it to the caller."""

    def __init__(
        self, job: JobRecord, folder: JobFolder, hosts: Hosts, context: Context, now: Callable[[], float]
    ) -> None:
        self.job, self.folder, self.hosts, self.context, self.now = job, folder, hosts, context, now

    @property
    def offset(self) -> int:
        """What has been copied of its log. The file itself says so, which no crash can get wrong."""
        return self.folder.size("job") - self.job.log_start

    def open(self) -> None:
        job = self.job
        self.folder.note(f"attempt {job.attempts} starts on {job.hardware}" + (f" in {job.zone}" if job.zone else ""))
        job.attempt_on, job.attempt_id, job.log_start = job.cluster, None, self.folder.size("job")
        job.attempted = True

    def submit(self, spec: ClusterSpec, cluster: ClusterInfo) -> int:
        env = {"MUSTER_MANAGED_JOB_ID": str(self.job.id), "MUSTER_MANAGED_ATTEMPT": str(self.job.attempts)}
        # A job that was submitted without a run ID names its checkpoints after its number.
        env["MUSTER_RUN_ID"] = self.job.run_id or str(self.job.id)
        return self.hosts.submit(spec, cluster, f"attempt-{self.job.attempts}", env)

    def take_in(self, poll: PollResult) -> bool:
        """Says whether the record changed."""
        self.folder.append("job", poll.output)
        if poll.offset is not None:  # The head may have pruned some, or this disk refused them.
            self.job.log_start = self.folder.size("job") - poll.offset
        job, duration = self.job, poll.job.duration
        if duration is None:
            return False
        is_due = job.running_since is None or duration // RECORD_EVERY != job.seen_running // RECORD_EVERY
        job.running_since, job.seen_running = self.now() - duration, duration
        return is_due

    def stop_clock(self, seen: Job | None = None) -> None:
        """Only the head's own measure counts: finding out that it is gone can take minutes."""
        job = self.job
        if job.running_since is not None:
            job.ran += seen.duration if seen and seen.duration is not None else job.seen_running
        job.running_since, job.seen_running = None, 0

    def close(self, seen: Job | None = None) -> None:
        self.stop_clock(seen)
        self.job.attempt_on = self.job.attempt_id = None

    def ask_to_end(self, grace: float) -> None:
        cluster = self.job.attempt_on
        if cluster and cluster.head.id not in self.job.lost:
            with suppress(MusterError):
                self.hosts.ask_to_end(cluster, grace, self.job.reason or "the managed job was cancelled")

    def end(self, spec: ClusterSpec, grace: float, head_is_gone: Callable[[ClusterInfo], bool]) -> bool:
        """Ends it and keeps the rest of its log. False if it may still be running."""
        cluster = self.job.attempt_on
        if not cluster:
            return True
        deadline, seen, ended = self.context.monotonic() + grace + END_PATIENCE, None, cluster.head.id in self.job.lost
        while not ended and self.context.monotonic() < deadline:
            try:
                ended = self.hosts.ask_to_end(cluster, grace, self.job.reason or "the managed job was cancelled")
                seen = self._copy_log(cluster)
            except MusterError:
                ended = ended or head_is_gone(cluster)
            if not ended:
                self.context.sleep(1)
        if ended:
            self._flush(spec, cluster)
        self.close(seen)
        return ended

    def _copy_log(self, cluster: ClusterInfo) -> Job | None:
        while self.job.attempt_id is not None:
            poll = self.hosts.poll(cluster, self.job.attempt_id, self.offset)
            self.take_in(poll)
            if not poll.more or not poll.job.finished:
                return poll.job
        return None

    def _flush(self, spec: ClusterSpec, cluster: ClusterInfo) -> None:
        try:
            self.hosts.flush(spec, cluster, [n for n in cluster.nodes if n.id not in self.job.lost], FLUSH_SECONDS)
        except MusterError as error:
            self.context.warn(f"The newest writes to a mounted bucket may be missing: {error}")
