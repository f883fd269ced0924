# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  name:
    description:
      - The cluster's name, of letters, digits, C(-) and C(_). It overrides the name in O(file) and O(spec).
      - A name alone is enough for a cluster that this machine has launched or looked up before. On any other machine,
        also give O(provider).
    type: str
  provider:
    description:
      - Where the nodes come from, such as V(local) (folders and processes on this machine), V(static) (your own hosts,
        over SSH), V(aws) or V(scp) (Samsung Cloud Platform). It overrides the provider in O(file) and O(spec).
      - With O(name) alone, the default is the provider that this machine remembers for the name. Otherwise it is
        V(local).
    type: str
  file:
    description:
      - The path of a cluster file, which is YAML with the keys that O(spec) takes. Its text is never templated.
      - On the control machine, a relative path starts at the playbook's folder, or else where Ansible looks for a
        task's files. There the file may be encrypted with Ansible Vault.
    type: path
  spec:
    description:
      - Keys of a cluster file, as a mapping or as YAML text. They override those of O(file). An unknown key is an
        error.
      - C(nodes) is the number of nodes, with the head. For groups of different machines, give C(head) and C(workers) in
        its place, where C(workers) maps each group's name to its own C(nodes) and hardware.
      - On a cloud, C(instance_type), or C(cpus), C(memory) and C(gpus), choose the hardware. C(8) means exactly eight
        and C(8+) at least eight, and GPUs are written as C(A10G:1). C(spot), C(image), C(disk_gb), C(regions),
        C(zones), C(ports) and C(tags) are optional.
      - For the provider V(static), C(hosts) lists the addresses, with the head first.
      - C(ssh) says how to log in, with C(user), C(port), C(private_key_file), C(jump), C(proxy_command) and
        C(internal_ips).
      - A provider's own settings go under its name, such as C(profile) and C(vpc) under C(aws).
    type: raw
requirements:
  - Python 3.10 or newer, with PyYAML
  - boto3, for the provider V(aws)
  - The OpenSSH client, for every provider but V(local)
notes:
  - Run it on the control machine, in a play on C(localhost). There it uses Ansible's own Python, unless
    C(ansible_python_interpreter) is set.
  - A cloud's credentials come from its usual files and environment variables. The task's C(environment) can set those.
  - It keeps its cache, and an SSH key if it has to generate one, in C(~/.local/state/muster) or in E(MUSTER_STATE_DIR).
"""
