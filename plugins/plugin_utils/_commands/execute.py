"""`exec`: run a job, with its own files, variables and secrets, on a cluster that is up."""

from __future__ import annotations

from ...module_utils._base.parallel import in_parallel
from ...module_utils._provision.types import Node
from ...module_utils._spec.model import GitWorkdir
from .._setup import jobs
from .._setup.apply import wait_for_steps
from .._setup.role import Launch, NodeRun
from .._setup.roles.file_mounts import ROLE as FILE_MOUNTS
from .._setup.roles.file_mounts import needs_steps, start_buckets
from .._setup.sync.send import explaining_a_full_disk
from . import stored, submitting
from .drift import refuse_drift
from .running import run_job
from .session import Session


def execute(session: Session) -> None:
    located = session.locate()
    jobs.request_for(located)
    cluster = session.require(located)
    session.clusters.check_owner(located, cluster, session.controls.force)
    head = session.head(cluster, upgrade=True)
    record = stored.read_record(head)
    resolved = stored.resolve(session, located, cluster, record)
    spec, sources = resolved.spec, submitting.sources(session, resolved)
    refuse_drift(session, resolved, record, head, sources)
    if not sources and spec.workdir and not isinstance(spec.workdir, GitWorkdir):
        session.say("The workdir is not synced: it was sent from another controller. Give muster_file to send yours.")
    if session.check:
        session.report.changed = True
        session.sum_up(f"Would {'sync the files and ' if sources else ''}run on {cluster.name}: {spec.run}")
        return
    is_stated = bool(session.inputs.stated & {"file_mounts", "outputs", "compat"})
    if is_stated and needs_steps(spec):
        with explaining_a_full_disk():
            _set_up_buckets(session, Launch(spec, cluster, "", {}, record.recorded, send_files=True))
    run_job(session, resolved, cluster, lease="exec" if sources else None)


def _set_up_buckets(session: Session, launch: Launch) -> None:
    """That part of the role file_mounts, with no play, which would cost more than the job may."""
    clients = session.running_clients(launch.cluster, upgrade=True)
    by_name = {client.name: client for client in clients.values()}

    # A job's file that mounts nothing is no reason to unmount anything.
    kept = {} if any(not mount.is_local for mount in launch.spec.file_mounts) else {"file_mounts_file_mounts": None}

    def set_up(node: Node) -> None:
        run = NodeRun(
            host=clients[node.id].name,
            client=clients[node.id],
            variables={**FILE_MOUNTS.variables(launch, node), **kept},
            context=session.context,
            run_id=session.run_id,
            scratch=session.journal.folder,
            base_dir=session.playbook.cwd,
            force=frozenset(session.controls.force),
            variable=session.playbook.variable,
            client_for=by_name.__getitem__,
        )
        start_buckets(run)
        wait_for_steps(run, None)

    # The head first: it knows the queue, and refuses what would disturb a job before any worker has changed.
    set_up(launch.cluster.head)
    in_parallel(set_up, [node for node in launch.cluster.workers if node.id in clients])
