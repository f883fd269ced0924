"""The error that skylet reports to the control machine."""

from __future__ import annotations

import errno

from ..protocol.core import ErrorKind


class SkyletError(Exception):
    """Its text is for the user, and its `kind` for code that acts on the cause."""

    def __init__(self, message: str, kind: ErrorKind = ErrorKind.FAILED) -> None:
        super().__init__(message)
        self.kind = kind


def kind_of(error: OSError) -> ErrorKind:
    """Returns the kind under which an error of the system is reported."""
    return ErrorKind.DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else ErrorKind.SYSTEM
