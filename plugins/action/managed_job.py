"""The modules managed_job and managed_job_info."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("managed_jobs").ManagedJobAction
