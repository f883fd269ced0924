"""What a comparison found, and its file."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.harness.conditions import Conditions

FORMAT = 1
TIMED_ROWS = {
    "launch": "Cold launch",
    "resume": "Resume from stopped",
    "relaunch": "Launch again, nothing to do",
    "exec": "Run `true`",
    "status": "Status",
    "failover": "Failover past two full regions",
}
MEMORY_ROWS = {"peak": "Peak memory on the control machine", "kept": "Memory kept afterwards"}


@dataclass
class Figures:
    """One launcher's."""

    title: str
    began: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    left_running: list[str] | None = None
    failover_calls: str | None = None
    problems: list[str] = field(default_factory=list)


@dataclass
class Comparison:
    conditions: Conditions
    hardware: str
    tools: dict[str, Figures] = field(default_factory=dict)

    def median(self, tool: str, row: str) -> float | None:
        samples = self.tools[tool].samples.get(row) if tool in self.tools else None
        return statistics.median(samples) if samples else None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> Comparison:
        saved = json.loads(path.read_text())
        if saved["format"] != FORMAT:
            raise SystemExit(f"{path} has format {saved['format']}, and this reads {FORMAT}. Measure again.")
        tools = {name: Figures(**figures) for name, figures in saved["tools"].items()}
        return cls(Conditions(**saved["conditions"]), saved["hardware"], tools)
