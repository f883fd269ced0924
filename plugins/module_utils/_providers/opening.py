"""Earlier names of what registry.py has."""

from __future__ import annotations

from .registry import MissingLibraryError as MissingLibraryError
from .registry import open_provider

open_for = open_provider
