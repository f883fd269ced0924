"""What is on the nodes' disks, and the save that comes before a node ends.

This is the part to replace for a model with more detail: Commands uses only what Disks has here.
"""

from collections.abc import Collection, Sequence

from ansible_collections.muster.cluster.plugins.module_utils._provision.errors import GuardError
from ansible_collections.muster.cluster.plugins.module_utils._provision.protocol import Provisioner
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, Node
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ClusterSpec

from tests.soak.worlds import World


class Disks:
    """Each node has at most one result, which can be copied from it while it runs and the target works."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.target_works = True
        self.in_use: set[str] = set()  # the nodes that must not go unless they are released first
        self.unsaved: set[str] = set()  # those that have the only copy of a result

    def set_up(self, cluster: ClusterInfo) -> None:
        self.in_use |= {node.id for node in cluster.nodes}

    def run_job(self, cluster: ClusterInfo) -> None:
        self.unsaved |= {node.id for node in cluster.nodes}

    def give_up(self, ids: Collection[str]) -> None:
        """The user forces these away, or something other than our code takes them."""
        self.in_use -= set(ids)
        self.unsaved -= set(ids)

    def before_deleting(
        self,
        provider: Provisioner,
        spec: ClusterSpec,
        cluster: ClusterInfo,
        nodes: Sequence[Node],
        force: Collection[str],
    ) -> None:
        """Raises unless nothing would be lost."""
        ids = {node.id for node in nodes}
        if "unsaved" not in force and not self._save(ids):
            raise GuardError("The only copy of a result would be lost.", guard="unsaved")
        self.give_up(ids)

    def before_stopping(
        self, provider: Provisioner, spec: ClusterSpec, cluster: ClusterInfo, force: Collection[str]
    ) -> None:
        self.before_deleting(provider, spec, cluster, [node for node in cluster.nodes if not node.can_stop], force)
        self._save({node.id for node in cluster.nodes})

    def before_autostop(self, deletes: bool) -> bool:
        """The nodes' own save. Says whether they go on to delete themselves."""
        running = [machine for machine in self.world.machines() if machine.state == "running"]
        # On SCP the head deletes stopped servers too.
        deletes = self._save({machine.id for machine in self.world.machines()}) and deletes
        ending = self.world.machines() if deletes else [machine for machine in running if not machine.can_stop]
        self.in_use -= {machine.id for machine in ending}
        return deletes

    def check(self) -> None:
        there = {machine.id for machine in self.world.machines()}
        assert self.unsaved <= there, f"the only copy of a result was lost with {self.unsaved - there}"
        assert self.in_use <= there, f"a disk was deleted with no save first: {self.in_use - there}"

    def _save(self, ids: set[str]) -> bool:
        running = {machine.id for machine in self.world.machines() if machine.state == "running"}
        for node in sorted(ids & self.unsaved & running) if self.target_works else ():
            with self.world.faults.step(self):
                self.unsaved.discard(node)
        return not ids & self.unsaved

    def refusal(self) -> Exception:
        return GuardError("A node did not finish saving.", guard="unsaved")

    silence = refusal
