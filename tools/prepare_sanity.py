"""`python -m tools.prepare_sanity`: makes the environments in which ansible-test's sanity checks run offline."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.prepare_tests import CACHE, CORES, prepare_once

HOME = CACHE / "sanity"  # ansible-test keeps its environments in the home folder
# ansible-test downloads such a script from a site of Ansible's, unless its cache has one. This one needs only an index.
GET_PIP = """
import subprocess, sys

subprocess.run([sys.executable, "-m", "ensurepip"], check=True)
subprocess.run([sys.executable, "-m", "pip", "install", *(word for word in sys.argv[1:] if "==" in word)], check=True)
"""


def environment() -> dict[str, str]:
    """Returns the variables with which ansible-test finds what was prepared."""
    return {"HOME": str(HOME), "PATH": f"{CORES['newest'].folder}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}


def _pip_settings() -> str:
    """Returns this machine's as a file, since ansible-test passes no variable on to pip. A mirror needs them."""
    listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    found = re.findall(r"^(global|:env:)\.(index-url|cert|proxy|trusted-host)='(.*)'$", listed, re.M)
    settings = {key: value for _, key, value in sorted(found, reverse=True)}  # a variable counts before a file
    return "[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())


def _fill() -> None:
    [source] = CORES["newest"].folder.glob("lib/*/site-packages/ansible_test/_internal/python_requirements.py")
    cache = HOME / ".ansible/test/cache"
    for folder in (cache, HOME / ".config/pip"):
        folder.mkdir(parents=True)
    for version in re.findall(r"pip='([\d.]+)'", source.read_text()):
        (cache / f"get_pip_{version.replace('.', '_')}.py").write_text(GET_PIP)
    (HOME / ".config/pip/pip.conf").write_text(_pip_settings())
    with tempfile.TemporaryDirectory() as outside_git:
        collection = Path(outside_git, "ansible_collections/empty/empty")
        collection.mkdir(parents=True)
        (collection / "README.md").touch()  # with no file at all, it does nothing
        subprocess.run(["ansible-test", "sanity", "--prime-venvs"], cwd=collection, env=environment(), check=True)


def main() -> None:
    prepare_once(HOME, [*CORES["newest"].requirements, GET_PIP], _fill)


if __name__ == "__main__":
    main()
