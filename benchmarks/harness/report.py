"""A comparison as Markdown tables: the medians, and each target with its ratio."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.harness.figures import MEMORY_ROWS, TIMED_ROWS, Comparison

OURS = "muster"
_HOLDS = {"at most": operator.le, "under": operator.lt}


class Target(NamedTuple):
    """A limit on our median divided by the peer's; with no peer, on our median itself."""

    row: str
    peer: str | None
    relation: str
    limit: float


TARGETS = (
    Target("launch", "bare", "at most", 1.3),
    Target("launch", "ray", "under", 1),
    Target("launch", "skypilot", "under", 1),
    Target("resume", "bare", "at most", 1.4),
    Target("resume", "ray", "under", 1),
    Target("resume", "skypilot", "under", 1),
    Target("relaunch", "ray", "at most", 0.6),
    Target("exec", "ray", "at most", 1.5),
    Target("status", "skypilot", "at most", 0.3),
    Target("failover", "skypilot", "at most", 1 / 6),
    Target("failover", None, "at most", 5),
    Target("peak", None, "under", 400),
)
_LABELS = TIMED_ROWS | MEMORY_ROWS


def describe(comparison: Comparison) -> str:
    titles = [figures.title for figures in comparison.tools.values()]
    medians = [[label, *(_cell(comparison, tool, row) for tool in comparison.tools)] for row, label in _LABELS.items()]
    verdicts = [*(_judge(comparison, target) for target in TARGETS), _judge_what_is_left(comparison)]
    parts = [
        f"{comparison.conditions}; {comparison.hardware}.",
        table(["Median (samples)", *titles], medians),
        table(["Step", "Against", "Target", "Measured", "Verdict"], verdicts),
        "\n".join(_notes(comparison)),
    ]
    return "\n\n".join(parts)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _amount(row: str, value: float) -> str:
    return f"{value:.0f} MB" if row in MEMORY_ROWS else f"{value:.1f} s"


def _cell(comparison: Comparison, tool: str, row: str) -> str:
    median = comparison.median(tool, row)
    return "" if median is None else f"{_amount(row, median)} ({len(comparison.tools[tool].samples[row])})"


def _judge(comparison: Comparison, target: Target) -> list[str]:
    row, peer, relation, limit = target
    ours, theirs = comparison.median(OURS, row), comparison.median(peer, row) if peer else 1
    against = comparison.tools[peer].title if peer in comparison.tools else peer or ""
    start = [_LABELS[row], against, f"{relation} {f'{limit:.3g} times' if peer else _amount(row, limit)}"]
    if ours is None or theirs is None:
        return [*start, "", "not measured"]
    measured = f"{ours / theirs:.3f} times" if peer else _amount(row, ours)
    return [*start, measured, verdict(_HOLDS[relation](ours / theirs, limit))]


def _judge_what_is_left(comparison: Comparison) -> list[str]:
    left = comparison.tools[OURS].left_running if OURS in comparison.tools else None
    start = ["Left running", "", "only SSH masters"]
    if left is None:
        return [*start, "", "not measured"]
    return [*start, ", ".join(left) or "nothing", verdict(set(left) <= {"ssh"})]


def _notes(comparison: Comparison) -> Iterator[str]:
    yield "Memory is the sum of PSS over all of a launcher's processes on the control machine."
    is_one_run = len({figures.began for figures in comparison.tools.values()}) == 1
    for figures in comparison.tools.values():
        if not is_one_run:
            yield f"{figures.title} is from the run of {figures.began}."
        if figures.failover_calls:
            yield f"{figures.title} failed over in {figures.failover_calls}."
        for problem in figures.problems:
            yield f"{figures.title} could not run all of its steps: {problem}"
