"""What a node role is made of. Its tasks call the action `muster.cluster.node`, which calls this."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...module_utils._base.context import Context
from .apply import pending_steps, queue
from .client import NodeClient

if TYPE_CHECKING:
    from ...module_utils._provision.types import ClusterInfo, Node, PowerOff
    from ...module_utils._spec.model import ClusterSpec


@dataclass(frozen=True)
class Launch:
    """What our playbooks know when the nodes answer."""

    spec: ClusterSpec
    cluster: ClusterInfo
    token: str = field(repr=False)
    power_off: Mapping[str, PowerOff] = field(repr=False)
    # What the head's stored spec has under `recorded`: the choices made at creation, for later nodes.
    recorded: Mapping[str, Any]
    # False when the controller's files are not to be sent, as on `start`.
    send_files: bool
    # The values for the nodes' secrets.json: spec.secrets and muster_secrets, without the registry password.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The stored spec names no secrets, so a launch by name adds to those on the nodes and removes none.
    keeps_secrets: bool = False
    # The digest that each image's tag stands for in this cluster.
    images: Mapping[str, str] = field(default_factory=dict)
    # Whether any job waits or runs, and the keys of what the nodes keep for those jobs.
    has_jobs: bool = False
    submissions: Sequence[str] = ()
    # The variables of the controller that its user, and not a stored spec, has named as a registry's password.
    password_variables: Sequence[str] = ()


@dataclass(frozen=True)
class NodeRun:
    """One role on one node, in our playbooks or in anyone's play."""

    host: str
    client: NodeClient
    # The role's own variables: Role.variables in our playbooks, else the play's.
    variables: Mapping[str, Any]
    context: Context
    # The same for every node and role of a launch.
    run_id: str
    # A private folder on the controller that all nodes of this run share, removed when Ansible ends.
    scratch: Path
    # Where relative paths on the controller start.
    base_dir: Path
    force: frozenset[str]
    # Any variable of this host, templated: variable("muster_secrets", {}).
    variable: Callable[[str, Any], Any]
    # A client for another host of the inventory, over that host's own connection.
    client_for: Callable[[str], NodeClient]


@dataclass(frozen=True)
class Step:
    """A step of skylet's verbs.STEPS."""

    name: str
    settings: Mapping[str, Any]
    force: bool = False

    def to_mapping(self) -> dict[str, Any]:
        return {"name": self.name, "settings": dict(self.settings), "force": self.force}


class Role:
    def variables(self, launch: Launch, node: Node) -> dict[str, Any] | None:
        """The role's variables for this node, as JSON; None when the role is not for this node."""
        return None

    def steps(self, run: NodeRun) -> list[Step]:
        """What must be current on the node. A launch skips the role when all of it is."""
        return []

    def would_change(self, run: NodeRun) -> bool:
        """For check mode."""
        return bool(pending_steps(run, self.steps(run)))

    def start(self, run: NodeRun) -> bool:
        """Begin the work without waiting for it, and say whether anything has changed yet."""
        queue(run, self.steps(run))
        return False

    def finish(self, run: NodeRun) -> bool:
        """Called when this node's steps have all succeeded; says whether it changed anything."""
        return False
