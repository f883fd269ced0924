"""What the caller lends for one call: the play's `environment`, and its become password. Neither is kept."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import IO

from ..protocol.core import Loan, RootPassword
from .processes import MARK

# The verbs that do a role's work. The others may start the daemon or a job, which would keep the variables for good.
_WITH_ENVIRONMENT = ("copy_", "docker_", "files_", "packages_", "steps_")
# skylet finds its folder and its processes by these.
_NEVER_LENT = ("HOME", MARK)

_current: Loan = {}


def accept(loan: Loan, verb: str) -> None:
    """Makes the loan this process's."""
    given = loan.get("environment", {}) if verb.startswith(_WITH_ENVIRONMENT) else {}
    _current.update(loan)
    _current["environment"] = {name: value for name, value in given.items() if name not in _NEVER_LENT}
    os.environ.update(environment())


def environment() -> dict[str, str]:
    """Returns the lent variables, which are in this process's environment too."""
    return _current.get("environment", {})


def root_password() -> RootPassword | None:
    return _current.get("root")


def hand_on(pipe: IO[bytes] | None) -> None:
    """Writes the loan to the standard input of a child that calls `take_over`."""
    if pipe:
        with suppress(BrokenPipeError), pipe:
            pipe.write(json.dumps(_current).encode())


def take_over() -> None:
    """Reads the loan of the call that started this process."""
    with suppress(ValueError):  # that call was killed, or is of an earlier release
        _current.update(json.load(sys.stdin.buffer))
