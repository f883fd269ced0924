"""The role skylet: tells the node who it is, and has the daemon run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ....module_utils._clusters.autostop import autostop_arguments
from ....module_utils._skylet.protocol.node import CONFIGURE, STATUS, TOKEN, ConfigureRequest, NodeSettings
from ....module_utils._spec.local import secret_values
from ....module_utils._spec.parse import parse_part
from ..change import Change
from ..client import NotInstalled
from ..part import Launch, Part, RoleVariables
from ..steps import Target

if TYPE_CHECKING:
    from ....module_utils._provision.types import Node

# The launch lets go of it when it ends. If it dies, running steps go on counting as busy by themselves.
LAUNCH_LEASE_SECONDS = 300
# skylet cannot see the user's own roles at work, and they may install drivers.
PRE_ROLES_LEASE_SECONDS = 3600


@dataclass(frozen=True)
class SkyletPart(Part):
    configuration: ConfigureRequest = field(repr=False)
    # The head, whose secrets a node gets if it has none: a launch by name alone does not know them.
    secrets_from: str | None = None

    @classmethod
    def for_launch(cls, launch: Launch, node: Node) -> SkyletPart:
        configuration: ConfigureRequest = {
            "node": _describe(launch, node),
            "token": launch.token,
            "autostop": autostop_arguments(launch.spec.autostop, launch.power_off.get(node.id)),
            "lease": PRE_ROLES_LEASE_SECONDS if launch.has_pre_roles else LAUNCH_LEASE_SECONDS,
        }
        configuration["more_secrets" if launch.keeps_secrets else "secrets"] = dict(launch.secrets)
        inherits = launch.keeps_secrets and node.role != "head"
        return cls(configuration, launch.cluster.head.inventory_name if inherits else None)

    @classmethod
    def from_variables(cls, given: RoleVariables) -> SkyletPart:
        """Other roles bring this one in with no variables, so what is not stated stays as it is."""
        stated = given.pick("name", "env", "secrets", "autostop")
        spec = parse_part({key: value for key, value in stated.items() if value is not None}, given.base_dir)
        node: NodeSettings = {}
        if stated["name"]:
            node["cluster"] = spec.name
        if stated["env"] is not None:
            node["env"] = dict(spec.env)
        if address := given.values.get("address"):
            node["address"] = address
        if first_port := given.values.get("first_port"):
            node["first_port"] = int(first_port)
        autostop = autostop_arguments(spec.autostop, None)
        if autostop:
            # Only a launch knows how a node powers off, so a rented one refuses this and does not run on unnoticed.
            del autostop["power_off"]
        has_secrets = given.secrets or stated["secrets"] is not None
        return cls(
            {
                "node": node,
                "defaults": {"name": given.host},
                "secrets": secret_values(spec, given.secrets, given.environ) if has_secrets else None,
                "autostop": autostop,
            }
        )

    def preview(self, target: Target) -> list[Change]:
        target.foreseen.configurations.append(self.configuration)
        try:
            return [] if target.client.call(STATUS)["daemon"] else [Change("skylet", "its daemon is not running")]
        except NotInstalled:
            return [Change("skylet", "it is not installed")]

    def start(self, target: Target) -> list[Change]:
        reply = target.client.call(CONFIGURE, self.configuration)
        if self.secrets_from and not reply["had_secrets"]:
            secrets = target.client_for(self.secrets_from).call(TOKEN, {"with_secrets": True})["secrets"]
            target.client.call(CONFIGURE, {**self.configuration, "secrets": secrets})
        if reply["changed"] and not reply["survives_reboot"]:
            target.context.warn(
                f"{target.host}: skylet, Ray and autostop will not come back after a reboot until the next launch. "
                "That takes sudo with systemd, a lingering systemd user, or crontab."
            )
        return [Change("skylet", "its settings changed")] if reply["changed"] else []


def _describe(launch: Launch, node: Node) -> NodeSettings:
    cluster, sandbox = launch.cluster, node.sandbox
    head = cluster.head
    described: NodeSettings = {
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
        "peers": [{"name": peer.name, "ip": _address(peer) or ""} for peer in (head, *cluster.workers) if node is head],
    }
    if sandbox and head.sandbox:
        described["first_port"], described["port_count"] = sandbox.first_port, sandbox.port_count
        described["socket_dir"], described["cache_dir"] = sandbox.socket_dir, sandbox.cache_dir
        described["head_port"] = head.sandbox.first_port
    return described


def _address(node: Node) -> str | None:
    return node.internal_ip or node.external_ip
