"""Between provisioning and the nodes' play: record the spec on the head, and work out each node's role variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils._clusters.stored_spec import own_password_variables
from ...module_utils._provision.types import ClusterInfo
from ...module_utils._spec.model import Autostop, ClusterSpec
from ...module_utils._spec.parse import parse_part
from .._setup.role import Launch
from .._setup.roles.registry import ORDER, load_role
from .._setup.submissions import begin_launch
from . import stored, submitting
from .images import pin_images
from .session import Session
from .stored import Resolved


def prepare_nodes(
    session: Session,
    located: ClusterSpec,
    resolved: Resolved,
    cluster: ClusterInfo,
    secrets: Mapping[str, str],
    sends_files: bool,
) -> Resolved:
    head = session.head(cluster, install=True)
    token = head.call("token", {"cluster": cluster.name})["token"]
    record = stored.read_record(head)
    if record.spec and _changes_a_container(parse_part(record.spec), resolved.spec):
        session.clusters.keeper(resolved.spec, cluster, session.controls.force).before_replacing_containers()
    before = parse_part({"autostop": record.spec.get("autostop")}).autostop or Autostop()
    by_hand = record.autostop_by_hand and (
        "autostop" not in session.inputs.stated or resolved.spec.autostop in (None, before)
    )
    if by_hand:
        resolved = replace(resolved, spec=replace(resolved.spec, autostop=before))

    spec, autostop = resolved.spec, resolved.spec.autostop or Autostop()
    deletes = autostop.enabled and autostop.down
    # A timer that was set to stop a node must not delete it, so that waits until every node has the new one.
    deletes_later = deletes and before.enabled and not before.down
    session.journal.save("deletes_later", deletes_later)
    power_off = session.clusters.arm_power_off(spec, cluster, deletes and not deletes_later) if autostop.enabled else {}
    if not autostop.enabled:
        session.clusters.clear_power_off(spec, cluster)
    more: dict[str, Any] = {} if by_hand == record.autostop_by_hand else {"autostop_by_hand": by_hand}
    if cluster.provider == "static":
        more["members"] = [node.to_mapping() for node in cluster.nodes]
    session.report.changed |= stored.store_spec(session, head, resolved, record, **more)

    sources = submitting.sources(session, resolved) if sends_files else {}
    queue = begin_launch(head, session.run_id, sources, "busy" in session.controls.force, session.context)
    keeps_secrets = session.inputs.by_name_only or not sends_files
    if not keeps_secrets:
        submitting.remember_secret_names(session, spec, secrets)
    launch = Launch(
        replace(spec, autostop=autostop),
        cluster,
        token,
        power_off,
        record.recorded,
        sends_files,
        secrets,
        keeps_secrets,
        pin_images(session, spec, cluster, head),
        queue["has_jobs"],
        queue["submissions"],
        own_password_variables(located, session.context),
    )
    for node in cluster.nodes:
        variables = {role: load_role(role).variables(launch, node) for role in ORDER}
        session.journal.save(
            f"host-{node.inventory_name}", {role: own for role, own in variables.items() if own is not None}
        )
    session.journal.save("recorded", dict(record.recorded))
    return resolved


def _changes_a_container(applied: ClusterSpec, wanted: ClusterSpec) -> bool:
    def container(spec: ClusterSpec, name: str) -> object:
        group = spec.group(name)
        return group.docker and (group.docker.image, group.docker.run_options, group.ray.object_store_gb)

    return any(container(applied, group.name) != container(wanted, group.name) for group in wanted.groups)
