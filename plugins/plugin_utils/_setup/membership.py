"""How the roles alone make hosts one cluster. A launch needs none of this: it tells every node in skylet's part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field

from ...module_utils._base.errors import MusterError
from ...module_utils._skylet.protocol.node import (
    CONFIGURE,
    STATUS,
    TOKEN,
    WORKERS,
    ConfigureCheckResult,
    ConfigureRequest,
    NodeSettings,
    NodeStatus,
    WorkersRequest,
)
from ...module_utils._skylet.protocol.ray import RAY_STEP
from .change import Change
from .client import NodeClient, NotInstalled
from .ray_versions import mismatch, versions_after
from .roles.skylet import changes_in, foresee
from .steps import Foreseen, Target
from .trial import upgrade_of


@dataclass(frozen=True)
class Head:
    """What a worker needs to know of its head. In a dry run, that is the head as it would be by now."""

    name: str  # in the inventory
    # False for a host that only a dry run has made a head. Then nothing more is known than the versions asked for.
    exists: bool
    versions: Mapping[str, str]  # of `ray` and `python`, as far as they are known
    settings: NodeSettings = field(default_factory=NodeSettings)  # those that make a node its worker
    port: int | None = None
    # False if a dry run would have replaced its packages.
    is_settled: bool = True
    is_previewed: bool = False


def reader(client: NodeClient) -> NodeClient:
    """Returns a client that leaves the node's skylet as it is, and puts none on a host that has none."""
    client = copy(client)
    client.install = client.upgrade = False
    return client


def status_of(client: NodeClient) -> NodeStatus | None:
    """Returns None for a host with no skylet. It changes nothing."""
    with suppress(NotInstalled):
        return reader(client).call(STATUS)
    return None


def find_head(target: Target, name: str, foreseen: Foreseen) -> Head:
    """Raises MusterError if that host is no head."""
    status = status_of(target.client_for(name))
    versions = versions_after(status["versions"] if status else {}, foreseen)
    planned = [step["settings"] for step in foreseen.steps if step["name"] == RAY_STEP.name]
    if not status or status["role"] != "head" or not status["ray"]["address"]:
        if any(request["node"].get("role") == "head" for request in foreseen.configurations):
            return Head(name, False, versions)
        raise MusterError(f"{name} is not a Ray head yet. Apply the role muster.cluster.ray_head to it first.")
    address, first_port = status["address"], status["first_port"]
    for request in foreseen.configurations:
        address, first_port = request["node"].get("address") or address, request["node"].get("first_port", first_port)
    settings: NodeSettings = {
        "cluster": status["cluster"],
        "role": "worker",
        "head_address": address,
        "head_port": first_port,
    }
    port = _planned_port(planned[-1]) if planned else int(status["ray"]["address"].rpartition(":")[2])
    return Head(name, True, versions, settings, port, versions == status["versions"], bool(foreseen.configurations))


def check_can_be_head(target: Target, own: NodeStatus | None) -> None:
    """Raises MusterError if the host is a worker."""
    if own and own["role"] == "worker":
        raise MusterError(
            f"{target.host} is a worker of the cluster {own['cluster']}, and cannot become a head. "
            "Leave it out of this play's hosts, or first run `down` on that host."
        )


def check_can_join(target: Target, own: NodeStatus | None, head: Head) -> None:
    """Raises MusterError if the host is a head, or part of another cluster."""
    if own and own["role"] == "head" and own["ray"]["address"]:
        problem = f"is the head of the cluster {own['cluster']}"
    elif own and own["cluster"] and own["cluster"] != head.settings.get("cluster", own["cluster"]):
        problem = f"is part of the cluster {own['cluster']}"
    else:
        return
    raise MusterError(
        f"{target.host} {problem}, and cannot become a worker of {head.name}. "
        "Leave it out of this play's hosts, or first run `down` on that host."
    )


def become_head(target: Target, workers: Sequence[str] | None, is_dry: bool) -> list[Change]:
    """Makes the node a head, which forgets each silent worker that is not among `workers`."""
    # With no name given, the cluster is called after its head.
    reply = _configure(target, {"node": {"role": "head"}, "defaults": {"cluster": target.host}}, is_dry)
    if reply is None:
        return [Change("settings", "the node becomes a head")]
    unlisted = [name for name in reply["workers"] if workers is not None and name not in workers]
    forgotten = _update_workers(target.client, {"forget": unlisted, "check": is_dry}) if unlisted else []
    return changes_in(reply) + forgotten


def join(target: Target, head: Head, is_dry: bool) -> list[Change]:
    """Makes the node a worker, and puts it on the head's list. Raises MusterError if their Rays cannot join."""
    own = status_of(target.client)
    if problem := mismatch(versions_after(own["versions"] if own else {}, target.foreseen), head.versions):
        raise MusterError(
            f"{target.host} cannot join {head.name}, so its Ray was not restarted: it has {problem}. Set "
            "dependencies_ray_version and dependencies_python to the head's, and see that setup installs no other Ray."
        )
    joined = [Change("settings", f"the node becomes a worker of {head.name}")]
    if not head.exists:
        return joined
    # It is known to be a head, whose skylet may be too old to keep a list.
    client = reader(target.client_for(head.name))
    client.upgrade = not is_dry
    token = client.call(TOKEN, {"check": is_dry})["token"]
    if not (reply := _configure(target, {"node": head.settings, "token": token}, is_dry)):
        return joined
    is_upgraded = client.installed or (upgrade_of(client) and not head.is_previewed)
    upgraded = [Change(f"skylet on {head.name}", "it is of another release")] if is_upgraded else []
    return changes_in(reply) + upgraded + _update_workers(client, {"join": reply["peer"], "check": is_dry})


def _configure(target: Target, request: ConfigureRequest, is_dry: bool) -> ConfigureCheckResult | None:
    """Returns None in the dry run of a host that has no skylet."""
    if not is_dry:
        return target.client.call(CONFIGURE, request)
    with suppress(NotInstalled):
        return foresee(target, request)
    return None


def _update_workers(head: NodeClient, request: WorkersRequest) -> list[Change]:
    reply = head.call(WORKERS, request)
    before, after = ({peer["name"]: peer["ip"] for peer in peers} for peers in (reply["removed"], reply["added"]))
    said = [f"{name} has moved" if name in before else f"{name} joins" for name in after]
    said += [f"{name} is gone" for name in before if name not in after]
    return [Change(f"workers of {head.name}", ", ".join(said), before or None, after or None)] if said else []


def _planned_port(settings: Mapping[str, object]) -> int | None:
    port = settings.get("port")
    return port if isinstance(port, int) else None
