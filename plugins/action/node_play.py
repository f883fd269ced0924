"""The task that steers the nodes' play of a launch."""

from __future__ import annotations

from ..plugin_utils._ansible.loader import load

ActionModule = load("node_play").NodePlayAction
