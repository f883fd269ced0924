"""The provider wired to the stand-in, with no socket and a clock that only sleeping moves."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.provider import ScpProvider
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.transport import Transport
from ansible_collections.muster.cluster.plugins.module_utils._provision.launch import launch
from ansible_collections.muster.cluster.plugins.module_utils._provision.lifecycle import resume, stop
from ansible_collections.muster.cluster.plugins.module_utils._provision.options import LaunchOptions
from ansible_collections.muster.cluster.plugins.module_utils._provision.search import find_cluster
from ansible_collections.muster.cluster.plugins.module_utils._provision.teardown import terminate
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, ProvisionRecord
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ClusterSpec
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

from tests.cloud.aws.clock import Clock
from tests.cloud.scp.project import GONE, WEST, Resource
from tests.cloud.scp.server import Scp

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl tester"


class Bench:
    """Each operation opens the provider anew, as a new controller with an empty home would."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.clock.freeze()
        self.scp = Scp(self.clock.monotonic, step=2)
        self.progress: list[str] = []
        self.transport: Transport = self.scp
        self.context = Context(
            run=run_process,
            progress=self.progress.append,
            state_dir=Path("/nonexistent"),
            environ={**self.scp.environ, "HOME": "/nonexistent"},
            monotonic=self.clock.monotonic,
            sleep=self.clock.sleep,
        )

    def spec(self, **keys: Any) -> ClusterSpec:
        return parse_spec({"name": "train", "provider": "scp", "regions": [WEST], **keys}, Path("/"))

    def provider(self, **keys: Any) -> ScpProvider:
        return ScpProvider(self.spec(**keys), self.context, self.transport)

    def launch(self, force: tuple[str, ...] = (), **keys: Any) -> ProvisionRecord:
        options = LaunchOptions(force=frozenset(force), public_keys=(PUBLIC_KEY,))
        return launch(self.provider(**keys), self.spec(**keys), self.context, options)

    def find(self, name: str = "train") -> ClusterInfo:
        return find_cluster(self.provider(), name, self.context)

    def stop(self, **keys: Any) -> ProvisionRecord:
        return stop(self.provider(**keys), self.spec(**keys), self.context)

    def resume(self, **keys: Any) -> ProvisionRecord:
        return resume(self.provider(**keys), self.spec(**keys), self.context)

    def down(self, **keys: Any) -> ProvisionRecord:
        return terminate(self.provider(**keys), self.spec(**keys), self.context)

    def settle(self) -> None:
        """Lets everything that is under way finish."""
        self.clock.sleep(60)
        self.scp.project.advance()

    def states(self) -> list[str]:
        self.settle()
        return [server.state for server in self.scp.leftovers("server")]

    def inbound(self, owner: Resource) -> set[tuple[str, str, str]]:
        """What our rules in a group or firewall let in: from where, to where, and which ports."""
        return {
            (source, destination, port)
            for rule in self.scp.leftovers("rule", owner)
            if rule["ruleDirection"] == "IN"
            for source in rule.request["sourceIpAddresses"]
            for destination in rule.request.get("destinationIpAddresses", ["members"])
            for port in (["all"] if rule["isAllService"] else rule["tcpServices"])
        }

    def delete_in_console(self, resource_id: str) -> None:
        self.scp.project.move(self.scp.project.resources[resource_id], GONE)
