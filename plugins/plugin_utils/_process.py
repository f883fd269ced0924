"""The command runner of the plugins that run inside Ansible's own process."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence

from ..module_utils._base.context import NOT_FOUND, TIMED_OUT, Completed


def run_process(argv: Sequence[str], *, stdin: bytes = b"", timeout: float = 60) -> Completed:
    try:
        done = subprocess.run(list(argv), input=stdin, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired as error:
        return Completed(TIMED_OUT, error.stdout or b"", (error.stderr or b"") + f"no answer in {timeout:g} s".encode())
    except OSError as error:
        return Completed(NOT_FOUND, b"", f"cannot run {argv[0]}: {error.strerror}".encode())
    return Completed(done.returncode, done.stdout, done.stderr)
