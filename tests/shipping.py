"""The project as a stranger gets it, and the Ansible releases and tools that `tools.prepare_tests` installs."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.cloud.controller import REPOSITORY, SYSTEM_PATH
from tests.cloud.requirements import cannot_run
from tools import prepare_tests


def prepared(folder: Path, how: str = "make test-tools") -> Path:
    if not prepare_tests.is_prepared(folder):
        cannot_run(f"needs {folder.name}: run `{how}` outside tests/isolate")
    return folder


def core(name: str) -> Path:
    """The virtual environment of the `oldest` or the `newest` ansible-core."""
    return prepared(prepare_tests.CORES[name].folder)


def using(venv: Path) -> dict[str, str]:
    """The variables with which a controller has that environment's Ansible, and nothing of the checkout."""
    return {"PATH": f"{venv}/bin:{SYSTEM_PATH}", "ANSIBLE_CONFIG": ""}


def copy_working_tree(target: Path) -> Path:
    """What a clone would hold if everything were committed."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0")[:-1]:
        if os.path.lexists(REPOSITORY / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, target / name, follow_symlinks=False)
    return target
