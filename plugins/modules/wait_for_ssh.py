#!/usr/bin/python
# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: wait_for_ssh
short_description: Wait until every node of a cluster, or every listed host, runs a command over SSH
version_added: 0.1.0
author: The muster.cluster contributors (!UNKNOWN)
description:
  - Waits for all hosts at once, first for the SSH banner and then until a command really runs. It changes nothing on
    them.
  - Name a cluster with O(name), O(file) or O(spec), or give any addresses in O(hosts). A cluster with a stopped node
    fails at once.
  - A failure says for each host whether the connection was refused, timed out or was denied, and gives an ssh command
    with which you can try it yourself.
  - A rejected key is tried for up to 90 seconds, because a new machine starts sshd before it has its keys.
extends_documentation_fragment: muster.cluster.spec
options:
  hosts:
    description:
      - The hosts to wait for, in place of a cluster.
      - Each is an address, a text of the form C(user@address:port), or a mapping with C(address) and optionally C(port)
        and C(user).
    type: list
    elements: raw
  ssh:
    description:
      - How to log in. What is left out comes from the cluster, or from your own SSH configuration.
      - It takes C(user), C(port), C(private_key_file), C(jump) (as for C(ssh -J)), C(proxy_command), and
        C(internal_ips) to use the private addresses of a cloud's nodes.
    type: dict
  timeout:
    description: How many seconds to wait before the task fails. It must be at least 1.
    type: int
    default: 300
attributes:
  check_mode:
    description: It changes nothing on the hosts, so it also waits in check mode.
    support: full
  diff_mode:
    description: Returns no difference.
    support: none
"""

EXAMPLES = r"""
- name: Wait for a cluster after a reboot
  muster.cluster.wait_for_ssh:
    name: train

- name: Wait for two hosts behind a jump host
  muster.cluster.wait_for_ssh:
    hosts: [10.0.0.1, {address: 10.0.0.2, port: 2222}]
    ssh: {user: ubuntu, jump: me@bastion.example.org}
    timeout: 60
"""

RETURN = r"""
ready:
  description:
    - The IDs of the nodes that answered. For one of O(hosts) that is its address, with its port if that is not 22.
  returned: success
  type: list
  elements: str
elapsed:
  description: How many seconds it waited.
  returned: success
  type: float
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
    verdicts:
      description:
        - If nodes did not accept a login, the last outcome for each of them, by host name.
        - That is V(refused), V(timed out), V(denied), V(host key changed), V(unknown name), V(cannot run) or V(failed).
      type: dict
      sample: {train-head: denied}
"""

from collections.abc import Mapping
from typing import TypedDict

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._base.context import Context
from ..module_utils._base.errors import MusterError
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._modules.adapter import SPEC_OPTIONS, SpecParams, read_options, run_module
from ..module_utils._providers.registry import HOSTS_PROVIDER


class Params(SpecParams):
    hosts: list[str | Mapping[str, str | int]] | None
    timeout: int


class Result(TypedDict):
    ready: list[str]
    elapsed: float


def wait(params: Params, context: Context, _check: bool) -> Result:
    if params["timeout"] < 1:
        raise MusterError(f"timeout: must be at least 1 second, not {params['timeout']}.")
    started = context.monotonic()
    if params["hosts"]:
        params = {**params, "provider": params["provider"] or HOSTS_PROVIDER}
    inputs = read_options(params, context, more=["hosts", "ssh"])
    clusters = Clusters(context)
    spec = clusters.locate(inputs) if inputs.name else inputs.resolve(stored={"name": "hosts"})
    cluster = clusters.require(spec, bool(inputs.provider))
    while any(node.state == "pending" for node in cluster.nodes) and context.monotonic() - started < params["timeout"]:
        context.progress(f"Waiting for the machines of {spec.name} to start")
        context.sleep(5)
        cluster = clusters.require(spec)
    others = [f"{node.name} is {node.state}" for node in cluster.nodes if node.state != "running"]
    if others:
        raise MusterError(f"{', '.join(others)}, so SSH cannot answer. Start the cluster first.")
    ids = [node.id for node in cluster.nodes]
    clusters.wait(spec, cluster, started=ids, timeout=max(1, params["timeout"] - (context.monotonic() - started)))
    return {"ready": ids, "elapsed": round(context.monotonic() - started, 1)}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **SPEC_OPTIONS,
            "hosts": {"type": "list", "elements": "raw"},
            "ssh": {"type": "dict"},
            "timeout": {"type": "int", "default": 300},
        },
        required_one_of=[("name", "file", "spec", "hosts")],
        supports_check_mode=True,
    )
    run_module(module, wait, missing_required_lib)


if __name__ == "__main__":
    main()
