"""What an idle skylet costs: the daemon's memory and CPU on a head and a worker, with Ray up and autostop armed.

Run it as `tests/isolate .venv/bin/python -m benchmarks.skylet_idle [SECONDS]`.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import HALT

sys.path.append(str(Path(__file__).resolve().parents[1] / "roles/skylet/files"))

from skylet.base import processes

from tests.cloud.requirements import exit_unless_isolated
from tests.skylet_nodes import DaemonNode

AUTOSTOP = {"idle": 3600, "max_lifetime": 7200, "power_off": None}


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def daemon_and_its_shell(node: DaemonNode) -> list[int]:
    entry = processes.read_entry(node.daemon_pid() or 0)
    if entry is None:
        raise SystemExit(f"The daemon of {node.name} is not running.")
    return [entry.pid, entry.parent]


def measure(head: DaemonNode, worker: DaemonNode, seconds: float) -> None:
    head.configure((worker,), autostop=AUTOSTOP)
    worker.configure(autostop=AUTOSTOP)
    began = time.monotonic()
    for node in (head, worker):
        node.begin_ray()
    head.await_nodes()
    print(f"Ray reported both nodes after {time.monotonic() - began:.1f} s")
    head.run("true")  # so that there is a queue to look at
    pids = {node.name: daemon_and_its_shell(node) for node in (head, worker)}
    time.sleep(3)
    before = {name: sum(map(cpu_seconds, own)) for name, own in pids.items()}
    time.sleep(seconds)
    for name, own in pids.items():
        share = (sum(map(cpu_seconds, own)) - before[name]) / seconds
        print(f"{name}: {sum(map(resident_mb, own)):.1f} MB resident, {share:.2%} of a core over {seconds:g} s")
    began = time.monotonic()
    head.client.call(HALT)
    print(f"Halting the head took {time.monotonic() - began:.1f} s")


def main() -> None:
    exit_unless_isolated()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(DaemonNode(Path(folder, "head"), "head")) as head,
        closing(DaemonNode(Path(folder, "worker"), "worker", head)) as worker,
    ):
        measure(head, worker, float(sys.argv[1]) if sys.argv[1:] else 60)


if __name__ == "__main__":
    main()
