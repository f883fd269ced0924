#!/usr/bin/python
# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: autostop
short_description: Have a running cluster stop or delete itself when it is idle or old
version_added: 0.1.0
author: The muster.cluster contributors (!UNKNOWN)
description:
  - Sets or clears autostop on every running node of a cluster. The nodes then keep to it by themselves, also while the
    control machine is off.
  - The cluster must be running, and must have been set up by the playbook C(launch) or by the collection's roles.
  - The options replace all of the earlier setting, and a change starts the idle time again.
  - A cluster is busy while it has a job, a Ray driver or task, a launch, a file transfer, a process of yours that uses
    the CPU or writes files, or a terminal in which someone types.
  - A local or static cluster ends its processes, and never powers a machine off.
  - It logs in to the nodes itself, so it cannot reach static hosts that are given as patterns of your inventory. Use
    the playbook C(autostop) for those.
extends_documentation_fragment: muster.cluster.spec
options:
  state:
    description: V(present) turns autostop on, and needs O(idle) or O(max_lifetime). V(absent) turns it off.
    type: str
    choices: [present, absent]
    default: present
  idle:
    description:
      - Stop the cluster once it has not been busy for this long, such as V(30m) or V(1h30m). A bare number is minutes.
    type: str
  max_lifetime:
    description:
      - Stop the cluster this long after it started, such as V(12h), even if it is busy. Running jobs are cancelled.
      - If it has been up for longer already, it stops at once.
    type: str
  down:
    description:
      - Delete the cluster instead of stopping it. If it has outputs that are not saved, it only stops.
      - On AWS, a power-off that you cause yourself may then delete a node and its disk too.
    type: bool
    default: false
  before:
    description: A bash command that runs on the head before the cluster stops. The cluster stops even if it fails.
    type: str
  before_timeout:
    description: How long O(before) may take, such as V(10m). The default is five minutes.
    type: str
  ssh:
    description: Whether any interactive SSH login keeps the cluster busy, even one in which nobody types.
    type: bool
    default: false
  force:
    description:
      - The safety checks to pass. Each of them otherwise fails the task.
      - V(owner) allows changing a cluster that someone else launched.
      - V(unsaved) allows autostop on spot nodes that cannot stop, although they may end with outputs that are not
        saved.
    type: list
    elements: str
    choices: [owner, unsaved]
    default: []
attributes:
  check_mode:
    description: Asks the nodes whether anything would change.
    support: full
  diff_mode:
    description: Returns no difference.
    support: none
seealso:
  - module: muster.cluster.cluster
"""

EXAMPLES = r"""
- name: Stop after half an hour with nothing to do, and after 20 hours in any case
  muster.cluster.autostop:
    name: train
    provider: aws
    idle: 30m
    max_lifetime: 20h

- name: Delete the cluster when it is idle, after copying its logs away
  muster.cluster.autostop:
    name: train
    provider: aws
    idle: 10m
    down: true
    before: rsync -a ~/logs/ backup.example.org:logs/

- name: Keep it up
  muster.cluster.autostop:
    name: train
    provider: aws
    state: absent
"""

RETURN = r"""
autostop:
  description: The setting and its clocks, as the head reports them.
  returned: success
  type: dict
  contains:
    summary:
      description: The whole setting in one line for people.
      type: str
      sample: stop in 30m if idle
    idle:
      description: The idle limit in seconds, or null if there is none.
      type: float
    max_lifetime:
      description: The lifetime in seconds, or null if there is none.
      type: float
    down:
      description: Whether the cluster is deleted instead of stopped.
      type: bool
    idle_left:
      description: Seconds until it stops if it stays idle, or null.
      type: float
    lifetime_left:
      description: Seconds until it stops in any case, or null.
      type: float
    busy:
      description: What keeps the cluster busy at the moment.
      type: list
      elements: str
    held:
      description: Whether both timers are suspended, as they are on a job controller with unfinished jobs.
      type: bool
    error:
      description: Why the last attempt to stop failed, or null.
      type: str
failure:
  description: What went wrong, for a play to branch on. It has only the fields that apply, so it may be empty.
  returned: failure
  type: dict
  contains:
    kind:
      description:
        - The kind of error, if a provider or a node reported one.
        - A provider's kinds are V(input), V(credentials), V(permission), V(capacity), V(quota), V(unavailable), V(no
          answer), V(busy), V(clean-up) and V(error). A node that does not answer gives V(unreachable).
      type: str
    guard:
      description: The guard that refused, if one did. Add it to O(force) to go on regardless.
      type: str
"""

from dataclasses import replace
from typing import Literal

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._base.context import Context
from ..module_utils._base.errors import MusterError
from ..module_utils._clusters.autostop import arm_cluster
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._clusters.stored_spec import completed, read_record
from ..module_utils._modules.adapter import SPEC_OPTIONS, SpecParams, read_options, run_module
from ..module_utils._skylet.protocol.autostop import AutostopResult
from ..module_utils._spec.model import Guard
from ..module_utils._spec.parse import parse_part

SETTINGS = {
    "idle": {"type": "str"},
    "max_lifetime": {"type": "str"},
    "down": {"type": "bool", "default": False},
    "before": {"type": "str"},
    "before_timeout": {"type": "str"},
    "ssh": {"type": "bool", "default": False},
}


class Params(SpecParams):
    state: Literal["present", "absent"]
    force: list[Guard]


def set_autostop(params: Params, context: Context, check: bool) -> AutostopResult:
    stated = {key: value for key, value in params.items() if key in SETTINGS and value is not None}
    wanted = parse_part({"autostop": stated if params["state"] == "present" else "off"}).autostop
    inputs, clusters = read_options(params, context), Clusters(context)
    located = clusters.locate(inputs)
    cluster = clusters.require(located, bool(inputs.provider))
    clusters.check_owner(located, cluster, params["force"])
    if cluster.head.state != "running":
        raise MusterError(f"The head of {cluster.name} is {cluster.head.state}. Start the cluster first.")
    nodes = {node.id: clusters.connect(cluster, node) for node in cluster.nodes if node.state == "running"}
    applied = read_record(nodes[cluster.head.id]).spec
    spec = inputs.resolve(stored=completed(applied, located)) if inputs.by_name_only else located
    return arm_cluster(clusters, replace(spec, autostop=wanted), cluster, nodes, check, params["force"])


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **SPEC_OPTIONS,
            **SETTINGS,
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "force": {"type": "list", "elements": "str", "choices": ["owner", "unsaved"], "default": []},
        },
        required_one_of=[("name", "file", "spec")],
        required_if=[("state", "present", ("idle", "max_lifetime"), True)],
        supports_check_mode=True,
    )
    run_module(module, set_autostop, missing_required_lib)


if __name__ == "__main__":
    main()
