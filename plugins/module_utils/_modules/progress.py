"""A module cannot print while it runs, so it appends its progress to a file that the action plugin follows."""

from __future__ import annotations

import os

PROGRESS_FILE = "MUSTER_PROGRESS_FILE"  # the environment variable in which the action plugin names that file


def append_progress(line: str) -> None:
    """Does nothing unless the action plugin has named a file."""
    if os.environ.get(PROGRESS_FILE):
        with open(os.environ[PROGRESS_FILE], "a", encoding="utf-8") as file:
            file.write(line + "\n")
