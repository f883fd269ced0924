"""Runs the modules job and job_info as the user whose skylet the host has."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("modules").JobAction
