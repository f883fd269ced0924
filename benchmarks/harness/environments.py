"""Where the launchers are installed, and which versions."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from tests.cloud import wheels

CACHE = wheels.REPOSITORY / ".cache" / "bench"
MUSTER, RAY, SKYPILOT = (CACHE / name for name in ("muster", "ray", "skypilot"))
SKYPILOT_VERSION = "0.14.1"
# SkyPilot's nodes have a Python and wheels of their own.
SKYPILOT_PYTHON = CACHE / "python3.10"
SKYPILOT_INDEX = "skypilot"
UV = Path(sys.executable).with_name("uv")
HOW_TO_PREPARE = "run `.venv/bin/python -m benchmarks.prepare` outside tests/isolate"


class CannotRun(Exception):
    """Why a launcher has no figure."""


def stamp(environment: Path) -> Path:
    return environment / ".prepared"


def require(environment: Path) -> None:
    if not stamp(environment).exists():
        raise CannotRun(f"{environment.name} is not installed: {HOW_TO_PREPARE}")


def install(environment: Path, *arguments: str | Path) -> None:
    """With bytecode, as pip would leave it."""
    python = environment / "bin" / "python"
    subprocess.run([UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", python, *arguments], check=True)


def install_collection() -> None:
    """Builds the working tree's wheel and installs it, so that no figure is of older code. It needs no index."""
    require(MUSTER)
    install(MUSTER, "--no-index", "--no-build-isolation", "--no-deps", "--reinstall", wheels.REPOSITORY)
