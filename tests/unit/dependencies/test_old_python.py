"""Preparing the tests on too old a Python says so, before any installer fails over a pin."""

import subprocess
import sys

import pytest

from tests.cloud import wheels


@pytest.fixture
def old_python(tmp_path):
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = (3, 10, 12); $2"\n')
    python.chmod(0o700)
    return python


def test_make_refuses_it_in_the_environment(old_python, tmp_path):
    for name in (".venv/bin/uv", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    make = ["make", "--file", wheels.REPOSITORY / "Makefile", ".venv/.test"]
    done = subprocess.run(make, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert "The tests need Python 3.11 or newer" in done.stdout
    assert "pip install" not in done.stdout


def test_the_wheel_store_refuses_it_on_the_hosts(old_python, tmp_path, monkeypatch):
    monkeypatch.setattr(wheels, "HOST_PYTHON", str(old_python))
    monkeypatch.setattr(wheels, "STORE", tmp_path / "wheels")
    with pytest.raises(SystemExit, match=r"to be 3\.11 or newer"):
        wheels.fill_as_usual()
