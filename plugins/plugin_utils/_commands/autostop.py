"""`autostop`: set or clear it on a running cluster, and nothing else."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._base.errors import MusterError
from ...module_utils._base.parallel import in_parallel
from ...module_utils._provision.types import ClusterInfo
from ...module_utils._spec.model import Autostop, ClusterSpec
from ...module_utils._spec.parse import parse_spec, spec_to_mapping
from .._node.autostop import set_autostop
from . import stored
from .session import Session


def autostop(session: Session) -> None:
    located = session.locate()
    if "autostop" not in session.inputs.stated:
        raise MusterError("Say what to set, such as -e muster_autostop=30m, or clear it with -e muster_autostop=off.")
    cluster = session.require(located)
    session.clusters.check_owner(located, cluster, session.controls.force)
    record = stored.read_record(session.head(cluster))
    # What was asked replaces the old setting whole: a forgotten `down: true` must not outlive it.
    spec = replace(stored.resolve(session, located, cluster, record).spec, autostop=located.autostop)
    apply(session, spec, cluster)


def apply(session: Session, spec: ClusterSpec, cluster: ClusterInfo) -> None:
    wanted = spec.autostop or Autostop()
    mapping = spec_to_mapping(spec)
    session.clusters.check_spec(parse_spec(mapping))
    if wanted.enabled and not wanted.down and cluster.head.spot:
        raise MusterError(f"The head of {cluster.name} is a spot instance, which cannot stop. Use `down: true`.")
    power_off = {} if session.check else session.clusters.arm_power_off(spec, cluster, wanted.enabled and wanted.down)
    clients = session.running_clients(cluster)
    replies = in_parallel(lambda node: set_autostop(clients[node], wanted, power_off.get(node), session.check), clients)
    session.report.changed |= any(reply["changed"] for reply in replies)
    if not session.check:
        head = session.head(cluster)
        applied = {**stored.read_record(head).spec, "autostop": mapping.get("autostop")}
        head.call("spec_write", {"spec": applied, "autostop_by_hand": True})
    session.report.set_cluster(cluster, autostop=replies[0]["autostop"])
    session.say(f"Autostop of {cluster.name}: {replies[0]['autostop']['summary']}")
