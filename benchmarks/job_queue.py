"""The job queue on a one-node cluster with the real daemon: `tests/isolate python -m benchmarks.job_queue`."""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "roles" / "skylet" / "files"))

from ansible_collections.muster.cluster.plugins.plugin_utils._setup import jobs

from tests.cloud.requirements import exit_unless_isolated
from tests.cloud.waiting import wait_until
from tests.skylet_nodes import DaemonNode

JOBS = 200
SAMPLES = 21


def submit_to_start(head: DaemonNode) -> float:
    """From just before the call is made until the job's own first command has read the clock."""
    began = time.time()
    return float(head.run("date +%s.%N")[1][0]) - began


def flood(head: DaemonNode) -> None:
    runs = head.workdir / "runs"
    runs.touch()
    began = time.monotonic()
    with ThreadPoolExecutor(32) as pool:
        submitted = pool.map(lambda _: head.submit("echo $MUSTER_JOB_ID >> runs").id, range(JOBS))
        for done in (JOBS // 10, JOBS // 2):
            wait_until(lambda done=done: len(runs.read_text().split()) >= done, f"{done} jobs to run", 600)
            head.kill_daemon()
        ids = sorted(submitted)
    head.follow(ids[-1])
    wait_until(lambda: all(job.finished for job in jobs.list_jobs(head.client, 0)), "every job to end")
    seconds = time.monotonic() - began
    times_run = Counter(map(int, runs.read_text().split()))
    once = sum(times_run[job_id] == 1 for job_id in ids)
    succeeded = sum(job.status == "succeeded" for job in jobs.list_jobs(head.client, JOBS))
    print(f"{JOBS} jobs at once, skylet killed twice: {once} ran exactly once, {succeeded} succeeded, {seconds:.1f} s")
    if once != JOBS or succeeded != JOBS:
        sys.exit(1)


def main() -> None:
    exit_unless_isolated()
    with tempfile.TemporaryDirectory() as home:
        head = DaemonNode(Path(home))
        try:
            head.configure(node={"cpus": os.cpu_count()})
            waits = [submit_to_start(head) for _ in range(SAMPLES)]
            print(f"submit to start, idle: median {statistics.median(waits):.3f} s, worst {max(waits):.3f} s")
            flood(head)
        finally:
            head.close()


if __name__ == "__main__":
    main()
