"""What one command works with, and what it reports."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._clusters.clusters import Clusters
from ...module_utils._clusters.hosts import Host
from ...module_utils._provision.types import ClusterInfo, Node
from ...module_utils._spec.controls import Controls
from ...module_utils._spec.inputs import Inputs
from ...module_utils._spec.model import CLOUDS, ClusterSpec
from ...module_utils._transport.ssh.command import channel_to
from ...module_utils._transport.ssh.keys import state_is_thrown_away
from .._setup.client import Channel, NodeClient
from .._setup.log_lines import printable
from .journal import Journal
from .output import Output

PHASES = ("provision", "setup", "run")


@dataclass(frozen=True)
class Playbook:
    """What a command needs of the ansible-playbook that runs it."""

    program: str  # as the user would type it
    cwd: Path
    check: bool
    phases: frozenset[str]  # those of PHASES that --tags and --skip-tags leave
    groups: Mapping[str, Sequence[str]]
    variable: Callable[[str, Any], Any]
    is_our_host: Callable[[str], bool]
    channel_to: Callable[[str], Channel]
    find_role: Callable[[str], str]
    missing_library: Callable[[str], str]
    # Of hosts with these groups, the names that --limit would leave out.
    left_out_by_limit: Callable[[Mapping[str, Sequence[str]]], list[str]]


@dataclass
class Report:
    """Filled in as a command goes, so that a failure leaves what was known until then."""

    changed: bool = False
    clusters: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    jobs: list[dict[str, Any]] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)
    error: str | None = None
    hosts: list[Host] = field(default_factory=list)  # to add to the running inventory
    continues: bool = False  # the nodes' play and the last play follow
    # What an earlier play left running, for a failure that cannot look it up. Saying what is billed clears it.
    billed: str = ""

    def fail(self, *problems: str) -> None:
        """Adds to the error."""
        self.error, self.continues = "\n".join(dict.fromkeys(filter(None, [self.error, *problems]))), False

    def set_cluster(self, cluster: ClusterInfo, **details: Any) -> None:
        self.clusters[cluster.provider, cluster.name] = {**cluster.to_result(), **details}

    def to_result(self) -> dict[str, Any]:
        return {
            "clusters": list(self.clusters.values()),
            "jobs": self.jobs,
            "failed": self.error is not None,
            "error": self.error,
            **self.more,
        }


@dataclass
class Session:
    run_id: str
    inputs: Inputs
    playbook: Playbook
    context: Context
    clusters: Clusters
    journal: Journal
    output: Output
    report: Report
    begun: ClusterSpec | None = None  # set once nodes may have been made or resumed

    def __post_init__(self) -> None:
        self.clusters.connect = partial(self.client, upgrade=True)

    @property
    def controls(self) -> Controls:
        return self.inputs.controls

    @property
    def check(self) -> bool:
        return self.playbook.check

    @property
    def lasting_log(self) -> Path | None:
        """The launch's log, unless it goes with the job's home, as in AWX."""
        log = self.output.log
        return log if log and os.path.exists(log) and not state_is_thrown_away(self.context) else None

    def say(self, text: str) -> None:
        self.output.say(text)

    def sum_up(self, *parts: str) -> None:
        """Shown by the last task, so that it stands at the end of the output."""
        for part in parts:
            self.report.summary.append(printable(part))
            self.output.record(part)

    def locate(self) -> ClusterSpec:
        spec = self.clusters.locate(self.inputs)
        for warning in self.inputs.warnings:
            self.output.warn(warning)
        return spec

    def find(self, spec: ClusterSpec) -> ClusterInfo:
        """With a provider or a file, an absent cluster is an answer. With a bare name, it may be elsewhere."""
        cluster = self.clusters.find(spec, expected=True)
        self.report.set_cluster(cluster)
        if not cluster.exists and (spec.provider == "static" or not self.clusters.knows_provider(self.inputs, spec)):
            raise self.clusters.not_found(spec, cluster, provider_stated=False)
        return cluster

    def require(self, spec: ClusterSpec) -> ClusterInfo:
        cluster = self.find(spec)
        if not cluster.exists:
            raise self.clusters.not_found(spec, cluster)
        return cluster

    def client(self, cluster: ClusterInfo, node: Node, install: bool = False, upgrade: bool = False) -> NodeClient:
        """`upgrade` is for commands that rely on what this release's skylet does. A dry run upgrades nothing."""
        host = node.inventory_host
        channel = self.playbook.channel_to(host) if host else channel_to(cluster, node, self.context)
        return NodeClient(node.inventory_name, channel, install, upgrade and not self.check)

    def head(self, cluster: ClusterInfo, install: bool = False, upgrade: bool = False) -> NodeClient:
        if cluster.head.state != "running":
            start = self.command_line("start", cluster)
            raise MusterError(f"The head of {cluster.name} is {cluster.head.state}. Start the cluster with: {start}")
        return self.client(cluster, cluster.head, install, upgrade)

    def running_clients(self, cluster: ClusterInfo, upgrade: bool = False) -> dict[str, NodeClient]:
        """By node ID."""
        running = [node for node in cluster.nodes if node.state == "running"]
        return {node.id: self.client(cluster, node, upgrade=upgrade) for node in running}

    def command_line(self, playbook: str, cluster: ClusterInfo | ClusterSpec, *more: str) -> str:
        """A command to paste. The provider is named for clouds, so that it works on any controller."""
        words = [self.playbook.program, f"muster.cluster.{playbook}", f"-e muster_name={cluster.name}"]
        if cluster.provider in CLOUDS:
            words.append(f"-e muster_provider={cluster.provider}")
        return " ".join([*words, *more])
