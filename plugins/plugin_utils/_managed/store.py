"""Moved to server/store.py."""

from .server.store import JobFolder as JobFolder
from .server.store import Store as Store
