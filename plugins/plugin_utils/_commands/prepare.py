"""Between provisioning and setup: records the spec on the head, and builds each node's plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...module_utils._clusters.stored_spec import own_password_variables
from ...module_utils._skylet.protocol.node import TOKEN, StoredSpec
from ...module_utils._spec.model import Autostop, ClusterSpec
from ...module_utils._spec.parse import parse_part
from .._setup.part import Launch
from .._setup.plan import plan
from .._setup.submissions import begin_launch
from . import stored, submitting
from .images import pin_images
from .pending import PendingLaunch
from .session import Session, traits_of


def prepare_nodes(
    session: Session, located: ClusterSpec, pending: PendingLaunch, secrets: Mapping[str, str], sends_files: bool
) -> PendingLaunch:
    """Returns the launch with its plans. Raises MusterError if the head refuses or does not answer."""
    resolved, cluster = pending.resolved, pending.cluster
    head = session.head(cluster, install=True)
    token = head.call(TOKEN, {"cluster": cluster.name})["token"]
    record = stored.read_record(head)
    if record.spec and _changes_a_container(parse_part(record.spec), resolved.spec):
        session.clusters.output_guard(resolved.spec, cluster, session.controls.force).before_replacing_containers()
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
    power_off = session.clusters.arm_power_off(spec, cluster, deletes and not deletes_later) if autostop.enabled else {}
    if not autostop.enabled:
        session.clusters.clear_power_off(spec, cluster)
    more: StoredSpec = {} if by_hand == record.autostop_by_hand else {"autostop_by_hand": by_hand}
    if traits_of(cluster).has_fixed_hosts:
        more["members"] = [node.to_mapping() for node in cluster.nodes]
    session.result.changed |= stored.store_spec(session, head, resolved, record, more)

    sources = submitting.sources(session, resolved) if sends_files else {}
    queue = begin_launch(head, session.frontend.run_id, sources, "busy" in session.controls.force, session.context)
    keeps_secrets = session.inputs.by_name_only or not sends_files
    if not keeps_secrets:
        submitting.remember_secret_names(session, spec, secrets)
    launch = Launch(
        replace(spec, autostop=autostop),
        cluster,
        session.request.cwd,
        token=token,
        power_off=power_off,
        recorded=record.recorded,
        sends_files=sends_files,
        secrets=secrets,
        keeps_secrets=keeps_secrets,
        passwords=registry_passwords(session, located),
        images=pin_images(session, spec, cluster, head),
        has_jobs=queue["has_jobs"],
        submissions=queue["submissions"],
        has_pre_roles=bool(session.request.pre_roles),
    )
    plans = [plan(launch, node) for node in cluster.nodes]
    return replace(pending, resolved=resolved, plans=plans, recorded=record.recorded, deletes_later=deletes_later)


def registry_passwords(session: Session, located: ClusterSpec) -> dict[str, str]:
    """Returns them by variable. Only the user can name a variable of this machine, and a stored spec cannot."""
    environ, names = session.context.environ, own_password_variables(located, session.context)
    return {**{name: environ[name] for name in names if environ.get(name)}, **session.controls.secrets}


def _changes_a_container(applied: ClusterSpec, wanted: ClusterSpec) -> bool:
    def container(spec: ClusterSpec, name: str) -> object:
        group = spec.group(name)
        return group.docker and (group.docker.image, group.docker.run_options, group.ray.object_store_gb)

    return any(container(applied, group.name) != container(wanted, group.name) for group in wanted.groups)
