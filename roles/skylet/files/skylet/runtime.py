"""How to run a command as setup, Ray and jobs do: with the cluster's Python, variables and secrets."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .layout import Layout, read_json


class Command(NamedTuple):
    """Arguments for subprocess. Values travel in `env`, never in `argv`."""

    argv: list[str]
    env: dict[str, str]
    cwd: str


class Runtime:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.bin = layout.root / "venv" / "bin"
        self.workdir = layout.home / "workdir"

    def variables(self) -> dict[str, str]:
        return {**read_json(self.layout.config, {}).get("env", {}), **read_json(self.layout.secrets, {})}

    def command(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        """`python`, `pip` and `ray` in argv are the cluster's."""
        self.workdir.mkdir(exist_ok=True)
        merged = {**os.environ, **self.variables(), **(env or {})}
        merged["PATH"] = os.pathsep.join([str(self.bin), merged.get("PATH", os.defpath)])
        return Command(list(argv), merged, str(self.workdir))
