"""The task with which the role ray_metrics talks to the head."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("operations").MetricsAction
