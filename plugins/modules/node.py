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
    description:
      - V(check) changes nothing, and refuses a host that a Ray role must not be applied to.
      - V(install) puts this release's skylet on the host.
      - V(start) applies what is quick, and starts the rest in the background. In check mode it reports all of the work.
      - V(wait) waits for the end of that work, and reports the steps that ran.
      - V(notify) reports a change if an earlier task has restarted O(service), so that handlers are notified.
    type: str
    default: start
    choices: [check, install, start, wait, notify]
  service:
    description: With O(phase=notify), the service that is meant.
    type: str
    choices: [skylet, ray]
"""

EXAMPLES = r"""
- name: Start installing Python packages
  muster.cluster.node:
    role: dependencies
"""

RETURN = r"""
changes:
  description: A line for each thing that the task changed, with the reason.
  returned: unless O(phase=notify)
  type: list
  elements: str
"""
