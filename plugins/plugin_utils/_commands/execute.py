"""`exec`: send the files, and run a job on a cluster that is up."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._base.parallel import in_parallel
from ...module_utils._spec.local import check_local_inputs
from ...module_utils._spec.model import GitWorkdir
from ...module_utils._spec.parse import spec_to_mapping
from .._node import jobs
from .._node.apply import wait_for_steps
from .._node.client import NodeClient
from .._node.role import Launch, NodeRun
from .._node.roles.registry import load_role
from . import stored
from .running import run_job
from .session import Session

_APPLIED_BY_LAUNCH = ("python", "pip", "requirements", "setup", "host_setup", "docker")
SYNC_LEASE = 600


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
