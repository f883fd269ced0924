"""The user's machine: runs a command, and says what it cost there in time, CPU and memory. Linux only."""

from __future__ import annotations

import contextlib
import itertools
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.environments import CannotRun
from tests.cloud.cloud import Cloud
from tests.cloud.controller import Run
from tests.cloud.waiting import wait_until

TIMEOUT = 400
SAMPLE_SECONDS = 0.02
IDLE_SHARE_OF_A_CORE = 0.3
# The test cloud runs these beside us, to wire and boot its hosts.
_CLOUDS_PROGRAMS = {"ip", "nft", "unshare", "nsenter"}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


class Machine:
    """It has an empty home, and one environment's programs."""

    def __init__(self, cloud: Cloud, environment: Path) -> None:
        self._not_ours = set(_neighbours())
        self.controller = cloud.controller()
        self.home, self.write, self.environ = self.controller.home, self.controller.write, self.controller.environ
        del self.environ["ANSIBLE_CONFIG"]
        self.environ["PATH"] = f"{environment / 'bin'}:/usr/bin:/bin"
        self._numbers = itertools.count(1)

    def close(self) -> None:
        """An SSH master that outlived its cloud would be taken for a way to the next cloud's host of that address."""
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def start(self, *argv: str | Path) -> Run:
        log = self.home.with_name(f"command-{next(self._numbers)}.log")
        return Run([str(word) for word in argv], self.environ, self.controller.cwd, log)

    def run(self, *argv: str | Path) -> Cost:
        """The CPU is that of the command, its children, and what runs on beside it, such as SSH masters."""
        before = {pid: _cpu_seconds(pid) for pid in self.processes()}
        began = time.monotonic()
        run = self.start(*argv)
        # This wakes at once, and leaves the process uncollected, with its counters.
        with open(os.pidfd_open(run.process.pid), "rb", buffering=0) as ending:
            has_ended = bool(select.select([ending], [], [], TIMEOUT)[0])
        seconds = time.monotonic() - began
        cpu = sum(_cpu_seconds(pid) - before.get(pid, 0) for pid in {run.process.pid, *self.processes()})
        if not has_ended:
            run.kill()
        if run.process.wait() != 0:
            raise failure(run, f"gave {run.rc}" if has_ended else f"took over {TIMEOUT} s")
        return Cost(seconds, cpu)

    def wait_until_idle(self) -> None:
        def is_idle() -> bool:
            before = sum(map(_cpu_seconds, self.processes()))
            time.sleep(1)
            return sum(map(_cpu_seconds, self.processes())) - before < IDLE_SHARE_OF_A_CORE

        wait_until(is_idle, "the launcher's own processes to go idle")

    def processes(self) -> dict[int, str]:
        """The name of every process that its commands started, also of those that left their parents."""
        return {pid: name for pid, name in _neighbours().items() if pid not in self._not_ours}

    def megabytes(self) -> float:
        """The sum of its processes' PSS, in which a page that several of them share counts once."""
        return sum(map(_pss_bytes, self.processes())) / 1e6

    @contextlib.contextmanager
    def sampling_memory(self) -> Iterator[list[float]]:
        """Sampling takes a good part of a core, so nothing that is timed runs under it."""
        samples: list[float] = []
        done = threading.Event()

        def sample() -> None:
            while not done.wait(SAMPLE_SECONDS):
                samples.append(self.megabytes())

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            yield samples
        finally:
            done.set()
            sampler.join()


def failure(run: Run, what: str) -> CannotRun:
    last_lines = "\n".join(run.output.splitlines()[-30:])
    return CannotRun(f"`{' '.join(run.argv[:2])}` {what}:\n{last_lines}")


def _neighbours() -> dict[int, str]:
    """The processes on our network. Hosts have their own."""
    network, found = os.readlink("/proc/self/ns/net"), {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{entry}/ns/net") == network:
                found[int(entry)] = Path(f"/proc/{entry}/comm").read_text().strip()
    return {pid: name for pid, name in found.items() if name not in _CLOUDS_PROGRAMS and not _is_unborn(pid)}


def _is_unborn(pid: int) -> bool:
    """A child that has not yet started its program shows its parent's memory as its own."""

    def read(process: object, name: str) -> bytes:
        return Path(f"/proc/{process}/{name}").read_bytes()

    with contextlib.suppress(OSError):
        parent = int(read(pid, "stat").rpartition(b")")[2].split()[1])
        shares_memory = parent > 0 and all(read(pid, name) == read(parent, name) for name in ("cmdline", "statm"))
        return shares_memory or read(pid, "cmdline") == read("self", "cmdline")
    return True


def _cpu_seconds(pid: int) -> float:
    """Its own, and that of the children that it has collected."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return 0


def _pss_bytes(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
    return 0
