"""What the caller lends for one call: the play's `environment`, and its become password. Neither is kept."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..protocol.core import Loan, RootPassword
from .processes import MARK

# The verbs that do a role's work. The others may start the daemon or a job, which would keep the variables for good.
_WITH_ENVIRONMENT = ("copy_", "docker_", "files_", "packages_", "steps_")
# skylet finds its folder and its processes by these.
_NEVER_LENT = ("HOME", MARK)

_SET_PIPE_SIZE, _PIPE_BYTES = 1031, 1 << 16  # fcntl has the first only from Python 3.10

_current: Loan = {}
# What the lent variables were before; None for one that was not set.
_replaced: dict[str, str | None] = {}


def accept(loan: Loan, verb: str) -> None:
    """Makes the loan this process's, in place of any earlier one."""
    for name, value in _replaced.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    given = loan.get("environment", {}) if verb.startswith(_WITH_ENVIRONMENT) else {}
    _current.pop("root", None)
    _current.update(loan)
    _current["environment"] = {name: value for name, value in given.items() if name not in _NEVER_LENT}
    _replaced.clear()
    _replaced.update({name: os.environ.get(name) for name in environment()})
    os.environ.update(environment())


def own_environ() -> dict[str, str]:
    """Returns this process's variables as they are without the loan."""
    return {name: value for name, value in {**os.environ, **_replaced}.items() if value is not None}


def environment() -> dict[str, str]:
    """Returns the lent variables, which are in this process's environment too."""
    return _current.get("environment", {})


def root_password() -> RootPassword | None:
    return _current.get("root")


@contextmanager
def handed_on(path: Path) -> Iterator[int]:
    """Puts the loan in a named pipe, which it yields. It lasts only while a process has that as its standard input.

    The pipe has a name so that a later run can replace the loan of a worker that is still running.
    """
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    pipe, data = os.open(path, os.O_RDWR | os.O_NONBLOCK), json.dumps(_current).encode()
    try:
        _drain(pipe)
        if len(data) > _PIPE_BYTES:
            fcntl.fcntl(pipe, _SET_PIPE_SIZE, len(data))
        os.write(pipe, data)
        yield pipe
    finally:
        os.close(pipe)


def take_over() -> bool:
    """Accepts the loan that waits on standard input, and says whether there was one."""
    if data := _drain(0):
        accept(json.loads(data), "steps_")
    return bool(data)


def _drain(pipe: int) -> bytes:
    data = b""
    with suppress(BlockingIOError):
        while chunk := os.read(pipe, _PIPE_BYTES):
            data += chunk
    return data
