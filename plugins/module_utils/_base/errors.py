"""The root of every error that is meant for users."""

from __future__ import annotations


class MusterError(Exception):
    """Its text names the cause and the next step. Adapters show it as it is, with no traceback."""
