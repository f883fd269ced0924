# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: playbook_report
short_description: Show how a playbook's work went, and fail if it did
description:
  - This is private to the collection, and may change in any release. Use the playbooks instead.
author: The muster.cluster contributors (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Report
  muster.cluster.playbook_report:
"""

RETURN = r"""#"""
