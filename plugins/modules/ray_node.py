# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ray_node
short_description: Drain a Ray worker, or bring it back
version_added: 0.1.0
description:
  - Takes a worker out of Ray without losing its work, so that it can be patched or rebooted, and makes it join again.
  - Run it on the node, with or without C(become). It works on a launched cluster, and on one that the roles built
    alone.
  - A drained node stays out of Ray through reboots and launches, until this module makes it active. Meanwhile the
    playbook C(status) reports its cluster as degraded.
author: The muster.cluster contributors (!UNKNOWN)
attributes:
  check_mode:
    description: It says whether the node would change, and does not wait.
    support: full
  diff_mode:
    description: It shows the state before and after.
    support: full
options:
  state:
    description:
      - V(drained) has Ray give the node no new work, and waits until its tasks, actors, drivers, placement groups and
        ranks of jobs have ended, and until it has the only copy of no object that is in use. Then the node's Ray ends.
        The head cannot be drained.
      - Ray's drain begins only once the node has no placement group, since the group's own tasks could not start.
      - V(active) starts Ray again, and waits until the head counts the node as alive.
    type: str
    required: true
    choices: [drained, active]
  timeout:
    description:
      - How many seconds to wait. Then the task fails and names what it waited for, and that work goes on.
      - Ray cannot call a drain off once it has begun. The node then gets no new work until the old work has ended,
        even if it is made active.
    type: int
    default: 600
  force:
    description:
      - The safety checks to pass.
      - V(busy) ends the work that still holds up a drain after O(timeout). Ray then retries it elsewhere, if that
        task or actor allows retries.
    type: list
    elements: str
    choices: [busy]
    default: []
seealso:
  - module: muster.cluster.job_info
"""

EXAMPLES = r"""
- name: Reboot the workers one at a time
  hosts: workers
  serial: 1
  tasks:
    - name: Let its work end
      muster.cluster.ray_node:
        state: drained
        timeout: 3600

    - name: Reboot
      become: true
      ansible.builtin.reboot:

    - name: Give it work again
      muster.cluster.ray_node:
        state: active
"""

RETURN = r"""
state:
  description: V(active) or V(drained). After a timeout it may also be V(draining).
  returned: success, and after a timeout
  type: str
waiting_for:
  description: What the node still waited for when the time ran out.
  returned: success, and after a timeout
  type: list
  elements: str
  sample: [job 3, the actor Trainer]
ended:
  description: The work that O(force) ended.
  returned: success, and after a timeout
  type: list
  elements: str
"""
