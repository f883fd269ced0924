"""The first play of `launch` and `start`: bring the nodes up, and leave the nodes' play what it needs."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace

from ...module_utils._base.errors import MusterError
from ...module_utils._clusters.autostop import check_keeps_outputs
from ...module_utils._clusters.stored_spec import check_rights
from ...module_utils._provision.options import LaunchOptions
from ...module_utils._provision.types import ClusterInfo, Node, ProvisionRecord
from ...module_utils._spec.local import check_local_inputs, secret_values
from ...module_utils._spec.model import ClusterSpec
from ...module_utils._spec.parse import spec_to_mapping
from ...module_utils._spec.shapes import split_words
from .._setup import jobs
from .._setup.client import NodeError, NotInstalled
from .._setup.sync.selections import check_sendable
from . import batch, inventory, preview, static_hosts, stored, summary
from .output import new_launch_log
from .prepare import prepare_nodes
from .session import Session
from .stored import Record, Resolved

# Keys that find a cluster or describe a job. With only these, nothing says that a new cluster is wanted.
_NOT_A_SHAPE = frozenset({"name", "run", "job", "env", "outputs"})


def launch(session: Session) -> None:
    located = session.locate()
    for line in session.inputs.overrides:
        session.say(f"Override: {line}")
    bring_up(session, located)


def provision(session: Session) -> None:
    """The role of that name on its own: nodes that answer, and nothing on them."""
    session.playbook = replace(session.playbook, phases=frozenset({"provision"}))
    launch(session)


def start(session: Session) -> None:
    """A file only says which cluster is meant: it comes back as it was."""
    session.playbook = replace(session.playbook, phases=session.playbook.phases - {"run"})
    bring_up(session, session.locate(), starting=True)


def bring_up(session: Session, located: ClusterSpec, starting: bool = False) -> None:
    began = time.time()
    if not session.check:
        session.output.log = new_launch_log(session.context.state_dir, located.name, session.run_id)
    resolved, found = Resolved(located, has_files=True), None
    if starting or session.inputs.by_name_only:
        resolved, found = _recall(session, located, starting)
    resolved = replace(resolved, spec=batch.prepare(session, session.inputs.with_default_autostop(resolved.spec)))
    sends_files = resolved.has_files and not starting
    check_local_inputs(resolved.spec, None if sends_files else ["ssh"])
    if sends_files:
        check_sendable(resolved.spec, session.context)
    secrets = _secrets(session, resolved.spec, required=not starting)
    _refuse_clashes(session, resolved.spec)
    session.journal.save("pre_roles", _pre_roles(session))
    if session.controls.down:
        found = batch.require_absent(session, resolved.spec)
    if session.check:
        preview.show(session, resolved.spec, _options(session, resolved.spec, found))
        return
    session.begun = resolved.spec
    with session.journal.timed("provision"):
        outcome = _provision(session, resolved.spec, found)
    session.report.changed |= outcome.changed
    cluster = outcome.cluster
    if "setup" in session.playbook.phases:
        check_keeps_outputs(resolved.spec, cluster, session.controls.force)
        with session.journal.timed("prepare"):
            resolved = prepare_nodes(session, located, resolved, cluster, secrets, sends_files)
    _hand_over(session, resolved, cluster, began)


def _recall(session: Session, located: ClusterSpec, starting: bool) -> tuple[Resolved, ClusterInfo | None]:
    """The spec is on the head, so a stopped cluster is resumed before anything else is known of it."""
    must_exist = starting or bool(session.inputs.name and session.inputs.stated <= _NOT_A_SHAPE)
    cluster = session.clusters.find(located, expected=must_exist)
    session.report.set_cluster(cluster)
    if must_exist and not cluster.exists:
        error = session.clusters.not_found(located, cluster, provider_stated=bool(session.inputs.provider))
        raise MusterError(f"{error}" + ("" if starting else " To make a new one, give muster_file or muster_provider."))
    if not cluster.exists or session.controls.down:
        return Resolved(located, has_files=True), None if cluster.exists else cluster
    if cluster.provider != "static" and not session.check and "provision" in session.playbook.phases:
        session.begun = located
        with session.journal.timed("resume"):
            outcome = session.clusters.resume(located, session.controls.force, found=cluster)
        cluster, session.report.changed = outcome.cluster, outcome.changed
    record = stored.read_record(session.head(cluster)) if cluster.head.state == "running" else Record()
    check_rights(record, cluster)
    if starting and cluster.provider == "static" and not record.spec:
        raise MusterError(f"There is no cluster {cluster.name} on {cluster.head.id}. Launch it from its file.")
    resolved = stored.resolve(session, located, cluster, record, as_it_was=starting)
    return resolved, None if cluster.provider == "static" else cluster


def _secrets(session: Session, spec: ClusterSpec, required: bool) -> dict[str, str]:
    """Those for the nodes' environment. A registry password is only checked for: docker_init sends it."""
    given = session.controls.secrets
    stated = required and (not session.inputs.by_name_only or session.inputs.stated & {"secrets", "docker"})
    values = secret_values(spec, given) if stated else given
    logins = {group.docker.login.password_env for group in spec.groups if group.docker and group.docker.login}
    return {name: value for name, value in values.items() if name in spec.secrets or name not in logins}


def _pre_roles(session: Session) -> list[str]:
    """Found here, since Ansible would look beside our playbook, and goes on when an included role is missing."""
    given = session.playbook.variable("muster_pre_roles", None) or []
    names = split_words(given) if isinstance(given, str) else given
    return [session.playbook.find_role(str(name)) for name in names if name]


def _refuse_clashes(session: Session, spec: ClusterSpec) -> None:
    if spec.provider == "static":
        nodes = list(session.require(spec).nodes)
    else:
        nodes = [Node("", spec.name, group.name, n + 1, "planned") for group in spec.groups for n in range(group.count)]
    inventory.refuse_clashes(session, spec, nodes)


def _options(session: Session, spec: ClusterSpec, found: ClusterInfo | None) -> LaunchOptions:
    controls = session.controls
    return LaunchOptions(
        force=frozenset(controls.force),
        retry_until_up=controls.retry_until_up or 0,
        busy_nodes=lambda cluster: [node.id for node in _busy_nodes(session, session.clusters.reach(spec, cluster))],
        must_be_new=bool(controls.down),
        found=found,
        **(session.playbook.variable("_muster_launch_options", None) or {}),
    )


def _busy_nodes(session: Session, cluster: ClusterInfo) -> Collection[Node]:
    """A job that reserves nothing may start Ray tasks anywhere at any time, so it makes every node busy."""
    if cluster.head.state != "running":
        return ()
    head = session.head(cluster, upgrade=True)
    try:
        running = [job for job in jobs.list_jobs(head, limit=1) if job.status == "running"]
    except NotInstalled:
        return ()
    if any(len(job.nodes) <= 1 and not job.resources["cpus"] and not job.resources["gpus"] for job in running):
        return cluster.nodes
    try:
        in_use = head.call("ray_busy")["addresses"]
    except NodeError as error:
        session.output.warn(f"Every node counts as busy, since Ray cannot be asked: {error}")
        return cluster.nodes
    ranks = {name for job in running for name in job.nodes}
    return [node for node in cluster.nodes if node.name in ranks or node.internal_ip in in_use]


def _provision(session: Session, spec: ClusterSpec, found: ClusterInfo | None) -> ProvisionRecord:
    if "provision" not in session.playbook.phases:
        cluster = session.require(spec)
        session.head(cluster)
        return ProvisionRecord(session.clusters.wait(spec, cluster))
    if spec.provider == "static":
        return _claim_hosts(session, spec)
    return session.clusters.launch(spec, _options(session, spec, found))


def _claim_hosts(session: Session, spec: ClusterSpec) -> ProvisionRecord:
    cluster = session.clusters.wait(spec, session.require(spec))
    survey = static_hosts.survey(session, cluster)
    survey.refuse_conflicts()
    record = stored.read_record(session.head(cluster))
    former = static_hosts.former_members(session, cluster, record)
    if former:
        busy = _busy_nodes(session, replace(cluster, nodes=record.members))
        static_hosts.guard_shrink(session, former, {node.internal_ip for node in busy})
        everyone = replace(cluster, nodes=(*cluster.nodes, *former))
        silent = static_hosts.save_before_removal(session, spec, everyone, former)
        for problem in static_hosts.tell_all(session, cluster, former, "remove", silent):
            session.output.warn(f"A host that leaves the cluster could not be cleaned: {problem.strip()}")
    outcome = session.clusters.launch(spec)
    return replace(outcome, created=tuple(node.id for node in cluster.nodes if not survey.is_member(node)))


def _hand_over(session: Session, resolved: Resolved, cluster: ClusterInfo, began: float) -> None:
    plan = {
        "began": began,
        "cwd": str(session.playbook.cwd),
        "force": list(session.controls.force),
        "has_files": resolved.has_files,
        "head": cluster.head.inventory_name,
        "log": str(session.output.log),
        "phases": sorted(session.playbook.phases),
        "state_dir": str(session.context.state_dir),
    }
    session.journal.save("plan", plan)
    session.journal.save("launched", {"spec": spec_to_mapping(resolved.spec), "cluster": cluster.to_mapping()})
    inventory.add_hosts(session, cluster, inventory.run_group(session.run_id))
    session.report.set_cluster(replace(cluster, status="starting") if "setup" in session.playbook.phases else cluster)
    session.sum_up(f"Every node of {cluster.name} answers ({summary.outline(cluster)}).")
    session.report.continues = True
