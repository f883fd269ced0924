"""This collection beside a bare script, `ray up` and SkyPilot, on the test cloud and on the same work.

Run `python -m benchmarks.prepare` once, and then this as root: `tests/isolate .venv/bin/python -m benchmarks.peers`.
"""

from __future__ import annotations

import argparse
import os
import time
from pathlib import Path

from benchmarks.harness import chart, environments, report
from benchmarks.harness.conditions import Conditions, hardware
from benchmarks.harness.figures import TIMED_ROWS, Comparison, Figures
from benchmarks.harness.trial import Trial, fresh, noting_failure
from benchmarks.launchers.bare import Bare
from benchmarks.launchers.muster import Muster
from benchmarks.launchers.ray_up import RayUp
from benchmarks.launchers.skypilot import SkyPilot
from tests.cloud.controller import REPOSITORY
from tests.cloud.requirements import exit_unless_isolated

LAUNCHERS = {report.OURS: Muster, "bare": Bare, "ray": RayUp, "skypilot": SkyPilot}
STEPS = (*TIMED_ROWS, "memory")
CHART = REPOSITORY / "docs" / "performance.svg"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=LAUNCHERS, default=list(LAUNCHERS))
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--runs", type=int, choices=range(1, 100), default=2, metavar="N", help="default: 2")
    parser.add_argument(
        "--dashboard", action="store_true", help="start Ray with its dashboard, as SkyPilot always does"
    )
    parser.add_argument("--keep", action="store_true", help="keep the saved figures of the tools that are not run")
    parser.add_argument("--smoke", action="store_true", help="only see that it works: 2 nodes, and no delays")
    return parser.parse_args()


def main(arguments: argparse.Namespace) -> int:
    smoke = {"nodes": 2, "boot_seconds": 0.5, "call_seconds": 0, "published_wheels": False} if arguments.smoke else {}
    comparison = Comparison(Conditions(dashboard=arguments.dashboard, **smoke), hardware())
    file = environments.CACHE / f"peers{'-dashboard' * arguments.dashboard}{'-smoke' * arguments.smoke}.json"
    began = time.strftime("%Y-%m-%d %H:%M:%S")
    tools = Comparison.load(file).tools if arguments.keep and file.exists() else {}
    tools |= {tool: Figures(LAUNCHERS[tool].title, began) for tool in arguments.tools}
    comparison.tools = {tool: tools[tool] for tool in LAUNCHERS if tool in tools}
    environments.install_collection()
    measure(comparison, arguments, file)
    print(f"\n{report.describe(comparison)}\n\nFigures: {file}")
    # The manual's chart is only ever of every step, under the stated conditions.
    is_whole = comparison.conditions == Conditions() and set(arguments.steps) >= set(TIMED_ROWS)
    picture = CHART if is_whole and len(tools) == len(LAUNCHERS) else file.with_suffix(".svg")
    picture.write_text(chart.draw(comparison))
    print(f"Chart: {picture}")
    return int(any(figures.problems for figures in tools.values()))


def measure(comparison: Comparison, arguments: argparse.Namespace, file: Path) -> None:
    """The tools take turns, so that a machine that slows down does so for all of them."""
    # The peak needs a launch of its own. Coming first, that one also brings the wheels into the page cache.
    turns = [(report.OURS, Trial.weigh)] if "memory" in arguments.steps and report.OURS in arguments.tools else []
    turns += [(tool, lambda trial: trial.run(arguments.steps)) for tool in arguments.tools] * arguments.runs
    for number, (tool, work) in enumerate(turns, start=1):
        figures = comparison.tools[tool]
        print(f"{figures.title} (turn {number} of {len(turns)}, load {os.getloadavg()[0]:.1f})", flush=True)
        with noting_failure(figures), fresh(LAUNCHERS[tool], comparison.conditions) as launcher:
            work(Trial(launcher, figures))
        comparison.save(file)


if __name__ == "__main__":
    options = parse_arguments()
    exit_unless_isolated()
    try:
        raise SystemExit(main(options))
    except environments.CannotRun as problem:
        raise SystemExit(str(problem)) from None
