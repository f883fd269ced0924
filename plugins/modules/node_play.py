# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_play
short_description: Steer the nodes' play of a launch
description:
  - This is private to the collection, and may change in any release. Use the playbooks instead.
author: The muster.cluster contributors (!UNKNOWN)
options:
  do:
    description: Whether to list the roles that have work to do, to wait for Ray, or to record how this node has fared.
    type: str
    required: true
    choices: [choose_roles, note_success, await_ray, note_failure]
"""

EXAMPLES = r"""
- name: Decide which roles have work to do
  muster.cluster.node_play:
    do: choose_roles
"""

RETURN = r"""#"""
