# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node
short_description: The task that this collection's node roles are made of
description:
  - This is private to the collection, and may change in any release. Use the roles instead.
author: The muster.cluster contributors (!UNKNOWN)
options:
  role:
    description: The role whose work is meant.
    type: str
    required: true
    choices: [skylet, docker_init, file_mounts, dependencies, ray_head, ray_worker]
  phase:
    description: Whether to start the work in the background, or to wait for its end.
    type: str
    default: start
    choices: [start, wait]
"""

EXAMPLES = r"""
- name: Start installing Python packages
  muster.cluster.node:
    role: dependencies
"""

RETURN = r"""#"""
