"""The role skylet: tell the node who it is, and have the daemon run."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ....module_utils._clusters.autostop import autostop_arguments
from ....module_utils._spec.local import secret_values
from ....module_utils._spec.parse import parse_part
from ..client import NotInstalled
from ..role import Launch, NodeRun, Role

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

# The launch lets go of it when it ends. If it dies, running steps go on counting as busy by themselves.
LAUNCH_LEASE_SECONDS = 300
# skylet cannot see the user's own roles at work, and they may install drivers.
PRE_ROLES_LEASE_SECONDS = 3600


class Skylet(Role):
    def variables(self, launch: Launch, node: Node) -> dict[str, Any]:
        """A launch knows all about a node, so it hands over the whole call."""
        secrets = {"more_secrets" if launch.keeps_secrets else "secrets": dict(launch.secrets)}
        configure = {
            "node": _describe(launch, node),
            "token": launch.token,
            "autostop": autostop_arguments(launch.spec.autostop, launch.power_off.get(node.id)),
            "lease": LAUNCH_LEASE_SECONDS,
            **secrets,
        }
        return {"configure": configure, "head": launch.cluster.head.inventory_name}

    def would_change(self, run: NodeRun) -> bool:
        try:
            return not run.client.call("status")["daemon"]
        except NotInstalled:
            return True

    def start(self, run: NodeRun) -> bool:
        arguments = run.variables.get("configure") or _from_variables(run)
        if "lease" in arguments and run.variable("muster_pre_roles", None):
            arguments = {**arguments, "lease": PRE_ROLES_LEASE_SECONDS}
        reply = run.client.call("configure", arguments)
        if "more_secrets" in arguments and not reply["had_secrets"] and run.variables["head"] != run.host:
            # A node that joins by the cluster's name alone, such as a new spot worker, gets the head's.
            secrets = run.client_for(run.variables["head"]).call("token", {"with_secrets": True})["secrets"]
            run.client.call("configure", {**arguments, "secrets": secrets})
        if reply["changed"] and not reply["survives_reboot"]:
            run.context.warn(
                f"{run.host}: skylet, Ray and autostop will not come back after a reboot until the next launch. "
                "That takes sudo with systemd, a lingering systemd user, or crontab."
            )
        return bool(reply["changed"])


def _describe(launch: Launch, node: Node) -> dict[str, Any]:
    cluster, sandbox = launch.cluster, node.sandbox
    head = cluster.head
    described = {
        "cluster": cluster.name,
        "provider": cluster.provider,
        "name": node.name,
        "role": node.role,
        "address": node.internal_ip,
        "head_address": _address(head),
        "spot": node.spot,
        "cpus": sandbox.cpus if sandbox else node.hardware.cpus,
        "gpus": node.hardware.gpus,
        "gpu_name": node.hardware.gpu_name,
        "compat": launch.spec.compat,
        "env": dict(launch.spec.env),
        "peers": [{"name": peer.name, "ip": _address(peer)} for peer in (head, *cluster.workers) if node is head],
    }
    if sandbox and head.sandbox:
        own = {key: getattr(sandbox, key) for key in ("first_port", "port_count", "socket_dir", "cache_dir")}
        described.update(own, head_port=head.sandbox.first_port)
    return described


def _address(node: Node) -> str | None:
    return node.internal_ip or node.external_ip


def _from_variables(run: NodeRun) -> dict[str, Any]:
    """In anyone's play. Other roles bring this one in with no variables, so what is not stated stays."""
    stated = {key: run.variables.get(f"skylet_{key}") for key in ("name", "env", "secrets", "autostop")}
    spec = parse_part({key: value for key, value in stated.items() if value is not None}, run.base_dir)
    first_port = run.variables.get("skylet_first_port")
    node = {
        "cluster": spec.name if stated["name"] else None,
        "address": run.variables.get("skylet_address") or None,
        "first_port": int(first_port) if first_port else None,
        "env": None if stated["env"] is None else dict(spec.env),
    }
    given = {name: str(value) for name, value in (run.variable("muster_secrets", None) or {}).items()}
    return {
        "node": {key: value for key, value in node.items() if value is not None},
        "defaults": {"name": run.host},
        "secrets": secret_values(spec, given) if given or stated["secrets"] is not None else None,
        "autostop": asdict(spec.autostop) if spec.autostop else None,
    }


ROLE = Skylet()
