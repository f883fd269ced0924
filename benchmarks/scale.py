"""How a launch grows with the number of hosts, at Ansible's five forks.

The hosts share this machine's cores, so elapsed time is mostly their work. The control machine's CPU is its own.
Run `python -m benchmarks.prepare` once, and then this as root: `tests/isolate .venv/bin/python -m benchmarks.scale`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
from typing import NamedTuple

from benchmarks.harness import environments, stand_in_wheel
from benchmarks.harness.conditions import Conditions, hardware
from benchmarks.harness.machine import Cost
from benchmarks.harness.report import table, verdict
from benchmarks.harness.trial import fresh
from benchmarks.launchers.base import CLUSTER
from benchmarks.launchers.muster import Muster
from tests.cloud.requirements import exit_unless_isolated

REAL, STAND_IN = "real", "stand-in"
MOST_WITH_REAL_RAY = 16
RELAUNCHES = 3
CPU_LIMITS = {"launch": 1.5, "relaunch": 0.3}


class Point(NamedTuple):
    ray: str
    hosts: int
    costs: dict[str, Cost]
    api_calls: int


def measure(ray: str, hosts: int) -> Point:
    with fresh(Muster, Conditions(nodes=hosts)) as muster:
        more = {"pip": [stand_in_wheel.requirement(muster.cloud)]} if ray == STAND_IN else {}
        command = muster.launch_command(CLUSTER, **more)
        launch = muster.machine.run(*command)
        api_calls = len(muster.cloud.aws.calls)
        relaunches = [muster.machine.run(*command) for _ in range(RELAUNCHES)]
    relaunch = Cost(*map(statistics.median, zip(*relaunches, strict=True)))
    costs = {"launch": launch, "relaunch": relaunch}
    said = [f"{step} {cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU)" for step, cost in costs.items()]
    print(f"{hosts} hosts, {ray} Ray: {', '.join(said)}", flush=True)
    return Point(ray, hosts, costs, api_calls)


def describe_points(points: list[Point]) -> str:
    header = ["Ray", "Hosts", "Launch", "Its CPU", "Relaunch", "Its CPU", "API calls of a launch"]
    rows = [
        [ray, str(hosts), *(f"{part:.1f} s" for cost in costs.values() for part in cost), str(api_calls)]
        for ray, hosts, costs, api_calls in points
    ]
    return table(header, rows)


def describe_growth(points: list[Point]) -> str:
    """Only launches with the same Ray are compared."""
    header = ["Ray", "Hosts", "Step", "Time grew", "Controller CPU an added node"]
    rows = []
    for fewer, more in itertools.pairwise(points):
        for step, limit in CPU_LIMITS.items() if fewer.ray == more.ray else ():
            growth, allowed = more.costs[step].seconds / fewer.costs[step].seconds, more.hosts / fewer.hosts
            cpu = (more.costs[step].cpu_seconds - fewer.costs[step].cpu_seconds) / (more.hosts - fewer.hosts)
            time_cell = f"{growth:.2f} times (at most {allowed:.3g}: {verdict(growth <= allowed)})"
            cpu_cell = f"{cpu:.3f} s (under {limit}: {verdict(cpu < limit)})"
            rows.append([more.ray, f"{fewer.hosts} to {more.hosts}", step, time_cell, cpu_cell])
    return table(header, rows)


def main(sizes: list[int], rays: list[str]) -> None:
    environments.install_collection()
    plan = [(ray, hosts) for ray in rays for hosts in sorted(set(sizes)) if ray != REAL or hosts <= MOST_WITH_REAL_RAY]
    points = [measure(ray, hosts) for ray, hosts in plan]
    file = environments.CACHE / f"scale-{'-'.join(rays)}.json"
    file.write_text(json.dumps({"hardware": hardware(), "points": [point._asdict() for point in points]}, indent=2))
    print(f"\n{hardware()}.\n\n{describe_points(points)}\n\n{describe_growth(points)}\n")
    print(f"Above {MOST_WITH_REAL_RAY} hosts Ray is only ever a stand-in, which lists its nodes and runs nothing.")
    print(f"The hosts, SSH, uv and skylet are always real. A relaunch is the median of {RELAUNCHES}.\nFigures: {file}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--hosts", nargs="+", type=int, default=[4, 16, 40])
    parser.add_argument("--ray", nargs="+", choices=(REAL, STAND_IN), default=[STAND_IN, REAL])
    options = parser.parse_args()
    exit_unless_isolated()
    try:
        main(options.hosts, list(dict.fromkeys(options.ray)))
    except environments.CannotRun as problem:
        raise SystemExit(str(problem)) from None
