"""Ansible imports this before any of our actions."""

from __future__ import annotations

from ..plugin_utils._ansible.bytecode import cache_bytecode

cache_bytecode()
