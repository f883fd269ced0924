"""Moved to client/specs.py."""

from .client.specs import default_name as default_name
