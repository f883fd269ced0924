"""Packs stand_in_ray.py as a wheel of the pinned Ray, so that nodes install it by the steps that install Ray."""

from __future__ import annotations

import zipfile
from pathlib import Path

from tests.cloud import wheels
from tests.cloud.cloud import Cloud
from tests.cloud.ray_launcher import RAY_REQUIREMENT


def build(folder: Path) -> Path:
    version = RAY_REQUIREMENT.partition("==")[2]
    info, wheel = f"ray-{version}.dist-info", folder / f"ray-{version}-py3-none-any.whl"
    files = {
        "ray/__init__.py": Path(__file__).with_name("stand_in_ray.py").read_text(),
        "ray/_raylet.py": "from ray import GcsClient\n",
        "ray/scripts/scripts.py": "from ray import main\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: ray\nVersion: {version}\nProvides-Extra: default\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return wheel


def requirement(cloud: Cloud) -> str:
    """The line of `pip` that gives this cloud's nodes the stand-in."""
    wheel = build(wheels.STORE / "stand-in")
    return f"ray @ {cloud.index.server.url}/{wheel.relative_to(wheels.STORE)}"
