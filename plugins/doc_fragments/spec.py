# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  name:
    description: The cluster's name. It overrides the one in O(file) and O(spec).
    type: str
  provider:
    description:
      - V(local), V(static), V(aws) or V(scp). It overrides the one in O(file) and O(spec).
      - With O(name) alone, the default is what this machine's cache has for the name. Otherwise it is V(local).
    type: str
  file:
    description:
      - A cluster file, which is never templated.
      - On the controller, a relative path starts at the playbook's folder.
    type: path
  spec:
    description: Keys of a cluster file, as a mapping or as YAML text. They override those of O(file).
    type: raw
requirements:
  - Python 3.10 or newer, with PyYAML
  - boto3, for the provider V(aws)
  - The OpenSSH client, for every provider but V(local)
notes:
  - Run it on the controller. There it uses Ansible's own Python, unless C(ansible_python_interpreter) is set.
"""
