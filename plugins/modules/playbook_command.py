# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: playbook_command
short_description: The task that calls a playbook's command on the control machine
description:
  - This is private to the collection, and may change in any release. Use the playbooks instead.
author: The muster.cluster contributors (!UNKNOWN)
options:
  name:
    description: The playbook whose work is meant. Its input is the C(muster_*) variables.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Show a cluster
  muster.cluster.playbook_command:
    name: status
"""

RETURN = r"""#"""
