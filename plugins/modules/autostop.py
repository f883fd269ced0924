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
  - Sets or clears autostop on every running node of a cluster. The nodes then keep to it with no controller.
  - What is given replaces the earlier setting whole, and a change starts the idle time again.
  - Local and static clusters end their processes and never power off a machine.
  - It logs in to the nodes itself, so it cannot reach static hosts given as patterns of your inventory.
    Use the playbook C(autostop) for those.
extends_documentation_fragment: muster.cluster.spec
options:
  state:
    description: V(present) needs O(idle) or O(max_lifetime). V(absent) turns autostop off.
    type: str
    choices: [present, absent]
    default: present
  idle:
    description: Stop after this long with nothing to do, such as V(30m). A bare number is minutes.
    type: str
  max_lifetime:
    description:
      - Stop this long after the nodes booted, busy or not, such as V(12h).
      - If they have been up for longer already, they stop at once.
    type: str
  down:
    description:
      - Delete the cluster instead of stopping it.
      - On AWS, any power-off of a node then deletes its disk, also one that you cause yourself.
    type: bool
    default: false
  before:
    description: A bash command that runs on the head first. The cluster stops also if it fails.
    type: str
  before_timeout:
    description: How long O(before) may take. By default, five minutes.
    type: str
  ssh:
    description: Whether an interactive SSH login counts as busy.
    type: bool
    default: false
  force:
    description:
      - V(owner) changes someone else's cluster.
      - V(unsaved) arms spot nodes that cannot stop, although they may end with outputs that are not saved.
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
"""

EXAMPLES = r"""
- name: Stop after half an hour of nothing, and by tomorrow in any case
  muster.cluster.autostop:
    name: train
    provider: aws
    idle: 30m
    max_lifetime: 20h

- name: Keep it up
  muster.cluster.autostop:
    name: train
    provider: aws
    state: absent
"""

RETURN = r"""
autostop:
  description: The setting as the head reads it back. Times are seconds.
  returned: success
  type: dict
  contains:
    summary: {description: One line for people., type: str, sample: stop in 30m if idle}
    idle: {description: The idle time., type: float}
    max_lifetime: {description: The longest time up., type: float}
    down: {description: Whether the cluster is deleted., type: bool}
    idle_left: {description: The time left if nothing happens., type: float}
    lifetime_left: {description: The time left in any case., type: float}
    busy: {description: What keeps the cluster busy now., type: list, elements: str}
    held: {description: Whether unfinished managed jobs suspend both timers., type: bool}
    error: {description: Why the last attempt to stop failed., type: str}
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
