"""Run the spec's job and save what it leaves: the end of `launch`, and all of `exec`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...module_utils._base.errors import MusterError
from ...module_utils._base.parallel import in_parallel
from ...module_utils._base.table import format_duration
from ...module_utils._provision.types import ClusterInfo
from ...module_utils._spec.local import check_local_inputs
from ...module_utils._spec.model import ClusterSpec, GitWorkdir
from ...module_utils._spec.parse import spec_to_mapping
from .._node import jobs
from .._node.apply import wait_for_steps
from .._node.client import NodeClient
from .._node.outputs import fetch_outputs
from .._node.role import Launch, NodeRun
from .._node.roles.registry import load_role
from . import stored
from .session import Session
from .stored import Resolved

_APPLIED_BY_LAUNCH = ("python", "pip", "requirements", "setup", "host_setup", "docker")
SYNC_LEASE = 600


class ResultsAtRisk(MusterError):
    """The job may still run, or what it wrote is only on the nodes."""


def execute(session: Session) -> None:
    located = session.locate()
    jobs.request_for(located)
    cluster = session.require(located)
    session.clusters.check_owner(located, cluster, session.controls.force)
    head = session.head(cluster)
    record = stored.read_record(head)
    resolved = stored.resolve(session, located, cluster, record)
    _warn_of_drift(session, spec_to_mapping(resolved.spec), record.spec)
    spec = resolved.spec
    syncs = resolved.has_files and bool(spec.workdir or any(mount.is_local for mount in spec.file_mounts))
    if syncs:
        check_local_inputs(spec, ["workdir", "file_mounts"])
    elif spec.workdir and not isinstance(spec.workdir, GitWorkdir):
        session.say("The workdir is not synced: it was sent from another controller. Give muster_file to send yours.")
    if session.check:
        session.report.changed = True
        session.sum_up(f"Would {'sync the files and ' * syncs}run on {cluster.name}: {spec.run}")
        return
    if syncs:
        head.call("lease", {"name": "exec", "seconds": SYNC_LEASE})
        _sync(session, Launch(spec, cluster, "", {}, record.recorded, send_files=True))
    run_job(session, resolved, cluster, lease="exec" if syncs else None)


def run_job(session: Session, resolved: Resolved, cluster: ClusterInfo, lease: str | None) -> None:
    """`lease` has kept autostop away until now, and the job takes over from it."""
    head = session.head(cluster)
    job = jobs.submit(head, resolved.spec, session.context)
    session.report.changed = True
    session.report.jobs = [job.to_result()]
    if lease and (session.controls.detach or lease == "exec"):
        with suppress(MusterError):
            head.call("lease", {"name": lease, "seconds": 0})
    if session.controls.detach:
        logs = session.command_line("logs", cluster, f"-e muster_job_id={job.id}")
        session.sum_up(f"Job {job.id} is submitted. Follow it with: {logs}")
        return
    session.say(f"Job {job.id} is submitted. Ctrl-C stops following it, and the job goes on.")
    try:
        job = jobs.follow(head, job.id, session.say, session.context)
        session.report.jobs = [job.to_result()]
        if job.status == "succeeded":
            session.sum_up(outcome_of(job))
        save_outputs(session, resolved, cluster, job)
    except MusterError as error:
        lines = [outcome_of(job)] if job.finished and job.status != "succeeded" else []
        raise ResultsAtRisk("\n".join([*lines, str(error)])) from error
    if job.status != "succeeded":
        unsent = unsent_file(resolved.spec, session.playbook.cwd) if job.status == "failed" else None
        hint = f"\nIt names {unsent}, which was not sent to the nodes. To send it, add `workdir`." if unsent else ""
        raise MusterError(outcome_of(job) + hint)


def unsent_file(spec: ClusterSpec, folder: Path) -> str | None:
    """A file of this folder that `run` names, in a spec that sends none."""
    words = [] if spec.workdir or spec.file_mounts else (spec.run or "").split()
    return next((word for word in words if not os.path.isabs(word) and os.path.isfile(folder / word)), None)


def outcome_of(job: jobs.Job) -> str:
    if not job.finished:
        return f"Job {job.id} is {job.status}."
    verb = job.status if job.status in ("succeeded", "failed") else f"was {job.status}"
    code = f" with exit code {job.exit_code}" if job.status == "failed" and job.exit_code is not None else ""
    took = "" if job.duration is None else f" after {format_duration(job.duration)}"
    return f"Job {job.id} {verb}{code}{took}" + (f": {job.reason}." if job.reason else ".")


def save_outputs(session: Session, resolved: Resolved, cluster: ClusterInfo, job: jobs.Job | None = None) -> None:
    outputs = [output for output in resolved.spec.outputs if resolved.has_files or not output.is_local]
    if len(outputs) < len(resolved.spec.outputs):
        session.output.warn("`outputs` names folders on another controller. Give muster_file or muster_outputs.")
    if outputs:
        fetched = fetch_outputs(list(session.running_clients(cluster).values()), outputs, session.context, job)
        session.report.changed |= fetched.changed
        session.sum_up(*fetched.lines)


def _warn_of_drift(session: Session, wanted: Mapping[str, object], applied: Mapping[str, object]) -> None:
    changed = [key for key in _APPLIED_BY_LAUNCH if wanted.get(key) != applied.get(key)]
    if changed:
        session.output.warn(
            f"{', '.join(changed)} changed since the last launch. `exec` does not apply that; `launch` does."
        )


def _sync(session: Session, launch: Launch) -> None:
    """The file_mounts role, on all nodes at once and with no play, which would cost more than the job may."""
    role, cluster = load_role("file_mounts"), launch.cluster
    clients = session.running_clients(cluster)
    by_name = {client.name: client for client in clients.values()}

    def run_on(client: NodeClient, variables: Mapping[str, object]) -> NodeRun:
        return NodeRun(
            host=client.name,
            client=client,
            variables=variables,
            context=session.context,
            run_id=session.run_id,
            scratch=session.journal.folder,
            base_dir=session.playbook.cwd,
            force=frozenset(),
            variable=session.playbook.variable,
            client_for=by_name.__getitem__,
        )

    def sync(run: NodeRun) -> None:
        role.start(run)
        wait_for_steps(run, None)

    nodes = [node for node in cluster.nodes if node.id in clients]
    in_parallel(sync, [run_on(clients[node.id], role.variables(launch, node) or {}) for node in nodes])
