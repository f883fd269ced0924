"""The error that skylet reports to the controller."""

from __future__ import annotations


class SkyletError(Exception):
    """Its text is for the user; `kind` lets the controller tell causes apart."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind
