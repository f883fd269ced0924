"""The controller's service watching many jobs on the AWS stand-in, with no hosts.

`tests/isolate python -m benchmarks.managed_jobs [JOBS]`. The service is the real one, in a process of its own; only its
calls to nodes are replaced, so the SSH processes of real jobs are not in its memory figure.
"""

from __future__ import annotations

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.service import serve
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.store import Store

from tests.cloud.requirements import exit_unless_isolated
from tests.cloud.waiting import wait_until
from tests.managed_stand_ins import TimedHosts, submit

REGIONS = ("us-east-1", "us-west-2")
WINDOW = 30
PREEMPTIONS = 5


def memory_mb(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def grow_to(count: int, store: Store, aws: Any, pid: int) -> None:
    for number in range(len(store.unsettled()), count):
        submit(store, regions=[REGIONS[number % len(REGIONS)]])
    for job_id in store.unsettled():
        wait_until(lambda job_id=job_id: store.load(job_id).status == "running", f"job {job_id} to run", 1800)
    before = len(aws.calls)
    time.sleep(WINDOW)
    print(
        f"{count} jobs in {len(REGIONS)} regions: {(len(aws.calls) - before) * 60 / WINDOW:.0f} calls a minute, "
        f"{memory_mb(pid, 'VmRSS'):.0f} MB now, {memory_mb(pid, 'VmHWM'):.0f} MB at most",
        flush=True,
    )


def time_to_notice(job_id: int, store: Store, aws: Any) -> float:
    """With no interruption notice and no failing probe: by the cloud's listing alone."""
    began = time.monotonic()
    aws.preempt(store.load(job_id).cluster.nodes[0].id)
    wait_until(lambda: store.load(job_id).recoveries, "the preemption to be noticed")
    return time.monotonic() - began


def measure(count: int) -> None:
    from tests.cloud.aws.api import Aws

    aws = Aws()
    with tempfile.TemporaryDirectory() as folder, aws.acting_as():
        store = Store(Path(folder, "managed"))
        argv = [sys.executable, "-m", "benchmarks.managed_jobs", "serve", str(store.root)]
        service = subprocess.Popen(argv, env={**os.environ, "MUSTER_STATE_DIR": folder})
        try:
            for size in (len(REGIONS), count):
                grow_to(size, store, aws, service.pid)
            waits = [time_to_notice(job_id, store, aws) for job_id in list(store.unsettled())[:PREEMPTIONS]]
            print(f"preemption noticed: median {statistics.median(waits):.1f} s, worst {max(waits):.1f} s")
        finally:
            service.kill()
            service.wait()
            aws.close()


if __name__ == "__main__":
    exit_unless_isolated()
    if sys.argv[1:2] == ["serve"]:
        serve(Path(sys.argv[2]), TimedHosts(time.monotonic, time.sleep, seconds=math.inf, setup_seconds=0))
    measure(int(sys.argv[1]) if sys.argv[1:] else 200)
