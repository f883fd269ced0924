# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_metrics
short_description: The task with which the role ray_metrics turns a cluster's metrics on
description:
  - This is private to the collection, and may change in any release. Use the role instead.
author: The muster.cluster contributors (!UNKNOWN)
options:
  enabled:
    description: Whether the nodes serve metrics.
    type: bool
    default: true
  folder:
    description: A folder on the head, in which skylet keeps the file for service discovery.
    type: str
"""

EXAMPLES = r"""
- name: Have every node serve metrics
  muster.cluster.node_metrics:
    folder: ~/prometheus
"""

RETURN = r"""#"""
