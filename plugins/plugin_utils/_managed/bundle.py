"""Moved to client/bundle.py."""

from .client.bundle import pack as pack
