"""Moved to server/service.py."""

from .server.service import serve as serve
