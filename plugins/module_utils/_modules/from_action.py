"""What an action plugin hands to its module, in environment variables."""

from __future__ import annotations

import os
from pathlib import Path

# A module cannot print while it runs, so it appends its progress to this file, which the action plugin follows.
PROGRESS_FILE = "MUSTER_PROGRESS_FILE"
# Only Ansible's own process has the vault's passwords. This is its private copy of the option `file`.
DECRYPTED_FILE = "MUSTER_DECRYPTED_FILE"
# The names that the keyword `environment` sets, with spaces between them.
TASK_VARIABLES = "MUSTER_TASK_VARIABLES"
# These describe one host, and a job may run on others or in a container.
_OF_THE_HOST = ("HOME", "PATH")


def append_progress(line: str) -> None:
    """Does nothing unless the action plugin has named a file."""
    if os.environ.get(PROGRESS_FILE):
        with open(os.environ[PROGRESS_FILE], "a", encoding="utf-8") as file:
            file.write(line + "\n")


def read_decrypted(_path: str) -> bytes:
    return Path(os.environ[DECRYPTED_FILE]).read_bytes()


def take_task_environment() -> dict[str, str]:
    """Returns the task's `environment` and drops it from this process, whose calls may start other people's jobs."""
    names = os.environ.pop(TASK_VARIABLES, "").split()
    return {name: os.environ.pop(name) for name in names if name in os.environ and name not in _OF_THE_HOST}
