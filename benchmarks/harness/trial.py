"""Takes one launcher through the steps on a cloud of its own, and checks that each did its work."""

from __future__ import annotations

import contextlib
import itertools
import math
import subprocess
import time
from collections.abc import Callable, Collection, Iterator

from benchmarks.harness import environments
from benchmarks.harness.conditions import REGIONS, Conditions
from benchmarks.harness.environments import CannotRun
from benchmarks.harness.figures import Figures
from benchmarks.harness.machine import TIMEOUT, Machine, failure
from benchmarks.launchers.base import Launcher
from tests.cloud.waiting import wait_until

ON_A_RUNNING_CLUSTER = ("relaunch", "exec", "status")
# A short step is noisy, so it is repeated until it has had this many turns or seconds.
REPEATS, REPEAT_SECONDS = 5, 8
COUNT_ALIVE = "import ray; ray.init('auto'); print('alive:', sum(node['Alive'] for node in ray.nodes()))"


@contextlib.contextmanager
def fresh(kind: type[Launcher], conditions: Conditions) -> Iterator[Launcher]:
    environments.require(kind.environment)
    with conditions.cloud() as cloud, contextlib.closing(Machine(cloud, kind.environment)) as machine:
        yield kind(cloud, machine, conditions)


@contextlib.contextmanager
def noting_failure(figures: Figures) -> Iterator[None]:
    """What failed gets no figure, and the rest goes on. The test cloud's waits end in an AssertionError."""
    try:
        yield
    except (CannotRun, AssertionError, subprocess.TimeoutExpired) as error:
        print(f"  {error}", flush=True)
        figures.problems.append(str(error).partition("\n")[0].rstrip(":"))


class Trial:
    def __init__(self, launcher: Launcher, figures: Figures) -> None:
        self.launcher, self.figures = launcher, figures
        self.aws, self.machine, self.commands = launcher.cloud.aws, launcher.machine, launcher.commands
        self._names = (f"scarce{number}" for number in itertools.count(1))

    def run(self, steps: Collection[str]) -> None:
        with noting_failure(self.figures):
            self._use_a_cluster(steps)
        if "failover" in steps and self.launcher.failover_command("any"):
            self._fill_two_regions()
            self._repeat("failover", self._fail_over)

    def _use_a_cluster(self, steps: Collection[str]) -> None:
        if any(step in self.commands or step == "memory" for step in steps):
            self._bring_up("launch")
        for step in ON_A_RUNNING_CLUSTER:
            if step in steps and step in self.commands:
                self._repeat(step, lambda step=step: self.machine.run(*self.commands[step]).seconds)
        if "memory" in steps:
            self._record("kept", self.machine.megabytes())
            self.figures.left_running = sorted(set(self.machine.processes().values()))
        if "resume" in steps:
            self.machine.run(*self.commands["stop"])
            wait_until(lambda: len(self.aws.instances("stopped")) == len(self.aws.instances()), "the nodes to stop")
            self._bring_up("resume")

    def weigh(self) -> None:
        with self.machine.sampling_memory() as samples:
            for step in ("launch", *ON_A_RUNNING_CLUSTER):
                self.machine.run(*self.commands[step])
        self._record("peak", max(samples))

    def _record(self, row: str, value: float) -> None:
        self.figures.samples.setdefault(row, []).append(round(value, 3))
        print(f"  {self.launcher.title}, {row}: {value:.1f}", flush=True)

    def _repeat(self, step: str, measure: Callable[[], float]) -> None:
        spent = 0.0
        for _ in range(REPEATS):
            self._record(step, seconds := measure())
            if (spent := spent + seconds) >= REPEAT_SECONDS:
                return

    def _bring_up(self, step: str) -> None:
        nodes, before = self.launcher.conditions.nodes, {instance.id for instance in self.aws.instances()}
        began = time.monotonic()
        self.machine.run(*self.commands[step])
        while self.launcher.is_still_at_work():
            if time.monotonic() > began + TIMEOUT:
                raise CannotRun(f"{TIMEOUT} s after its {step} began, not every node runs Ray.")
            time.sleep(0.2)
        seconds = time.monotonic() - began
        self._check_alive(nodes)
        if before and before != {instance.id for instance in self.aws.instances()}:
            raise CannotRun(f"Its {step} did not bring back the same instances.")
        self._record(step, seconds)

    def _check_alive(self, nodes: int) -> None:
        head = next((host for host in self.launcher.hosts() if host.processes("gcs/gcs_server")), None)
        if head is None:
            raise CannotRun("No host runs Ray's head.")
        done = head.attempt(self.launcher.head_shell, stdin=f'python -c "{COUNT_ALIVE}"\n')
        if f"alive: {nodes}\n" not in done.stdout:
            raise CannotRun(f"Ray does not report {nodes} nodes alive:\n{done.stdout}{done.stderr}")

    def _fill_two_regions(self) -> None:
        """No host runs from here on: the step ends when the instances exist."""
        if ids := [instance.id for instance in self.aws.instances()]:
            self.aws.client("ec2").terminate_instances(InstanceIds=ids)
            wait_until(lambda: not self.aws.instances(), "the nodes to end")
        self.aws.capacity.update(dict.fromkeys(REGIONS[:2], 0))
        self.aws.timing.pending = math.inf

    def _fail_over(self) -> float:
        command, nodes = self.launcher.failover_command(next(self._names)), self.launcher.conditions.nodes
        earlier, first_call, began = len(self.aws.instances()), len(self.aws.calls), self.aws.clock.monotonic()
        run = self.machine.start(*command)
        wait_until(lambda: len(self.aws.instances()) >= earlier + nodes or run.rc is not None, "instances", TIMEOUT)
        run.kill()
        made = [instance for instance in self.aws.instances()[earlier:] if instance.region == REGIONS[2]]
        if len(made) != nodes:
            raise failure(run, f"made {len(made)} instances in {REGIONS[2]}")
        ended = max(instance.created for instance in made)
        calls = [call for call in self.aws.calls[first_call:] if call.time <= ended]
        refusals = sum(call.error == "InsufficientInstanceCapacity" for call in calls)
        self.figures.failover_calls = f"{len(calls)} API calls, {refusals} refused for capacity"
        return ended - began
