"""The commands, put together from the provision API as Clusters and the playbooks do it, with Disks in place of SSH."""

from collections.abc import Collection, Mapping
from functools import partial

from ansible_collections.muster.cluster.plugins.module_utils._provision import guards, lifecycle, search, tags, teardown
from ansible_collections.muster.cluster.plugins.module_utils._provision.billing import billed_on_error
from ansible_collections.muster.cluster.plugins.module_utils._provision.launch import launch
from ansible_collections.muster.cluster.plugins.module_utils._provision.options import LaunchOptions
from ansible_collections.muster.cluster.plugins.module_utils._provision.protocol import Provisioner
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, PowerOff
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ClusterSpec

from tests.soak.disks import Disks
from tests.soak.worlds import World

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGZvciB0ZXN0cyBvbmx5LCBvcGVucyBub3RoaW5n test"


class Commands:
    """Each opens the provider anew and has no cache, like a job of AWX. Each returns the cluster that it reports."""

    def __init__(self, world: World, disks: Disks) -> None:
        self.world, self.disks, self.context = world, disks, world.context
        self.armed: Mapping[str, PowerOff] = {}  # what the nodes were last told about ending themselves

    def provision(self, spec: ClusterSpec, force: Collection[str], found: ClusterInfo | None = None) -> ClusterInfo:
        provider = self.world.open(spec)
        save = partial(self.disks.before_deleting, provider, spec, force=force)
        options = LaunchOptions(force, public_keys=(KEY,), save_nodes=save, answers=self._answers, found=found)
        return launch(provider, spec, self.context, options).cluster

    def launch(self, spec: ClusterSpec, force: Collection[str]) -> ClusterInfo:
        return self._set_up(spec, self.provision(spec, force))

    def start(self, spec: ClusterSpec, force: Collection[str]) -> ClusterInfo:
        provider = self.world.open(spec)
        found = self._require(provider, spec)
        resumed = lifecycle.resume(provider, spec, self.context, force, found=found, answers=self._answers)
        return self._set_up(spec, self.provision(spec, force, resumed.cluster))

    def stop(self, spec: ClusterSpec, force: Collection[str]) -> ClusterInfo:
        provider = self.world.open(spec)
        found = self._require(provider, spec)
        guards.check_can_stop(found)
        self.disks.before_stopping(provider, spec, found, force)
        return lifecycle.stop(provider, spec, self.context, force, found=found).cluster

    def down(self, spec: ClusterSpec, force: Collection[str]) -> ClusterInfo:
        provider = self.world.open(spec)
        found = self._find(provider, spec)
        self.disks.before_deleting(provider, spec, found, found.nodes, force)
        return teardown.terminate(provider, spec, self.context, force, found=found).cluster

    def _find(self, provider: Provisioner, spec: ClusterSpec) -> ClusterInfo:
        return search.confirm(provider, search.find_cluster(provider, spec.name, self.context), self.context, None)

    def _require(self, provider: Provisioner, spec: ClusterSpec) -> ClusterInfo:
        found = self._find(provider, spec)
        guards.check_exists(found)
        return found

    def _answers(self, cluster: ClusterInfo) -> bool:
        running = {machine.id for machine in self.world.machines() if machine.state == "running"}
        return all(node.id in running for node in cluster.nodes if node.state == "running")

    def _set_up(self, spec: ClusterSpec, cluster: ClusterInfo) -> ClusterInfo:
        if spec.autostop:
            keep_disks = spec.holds_results or tags.have_outputs(cluster.nodes)
            with billed_on_error(cluster):
                self.armed = lifecycle.arm_power_off(self.world.open(spec), cluster, spec.autostop.down, keep_disks)
        return cluster
