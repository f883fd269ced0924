"""`managed_launch`, `managed_status`, `managed_logs` and `managed_cancel`, once their controller is up."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import format_duration
from ...module_utils._providers.opening import open_for
from ...module_utils._provision.lifecycle import update_controller
from ...module_utils._provision.options import LaunchOptions
from ...module_utils._spec.local import secret_values
from ...module_utils._spec.model import CLOUDS, Autostop, ClusterSpec
from .._managed import bundle, memory, specs, table
from .._managed.client import ControllerClient, Job, NotWorking, describe_state
from .._managed.model import UNFINISHED, cluster_name
from .._setup.client import NodeUnreachable
from . import job_choice, outputs
from .managed_controller import Controller, find_controller, job_spec, owner_of
from .session import Session

NEWEST_FEW = 10
# To the controller, the outputs that it keeps for its jobs are outputs of its own.
KEPT_OUTPUTS = "~/.muster/node/managed/jobs/*/kept/outputs"


def launch(session: Session, key: str | None = None) -> None:
    """A `key` that names a job already submits nothing."""
    spec = job_spec(session)
    for line in session.inputs.overrides:
        session.say(f"Override: {line}")
    autostop = spec.autostop or Autostop()
    unused = ["autostop: a managed job's cluster ends with the job, so only max_lifetime is used."]
    for warning in [*session.inputs.warnings, *(unused if autostop.idle is not None or autostop.before else [])]:
        session.output.warn(warning)
    controller = find_controller(session, spec)
    known = _client(session, controller).list_jobs(key=key)[0] if key and controller.is_running else []
    if session.check and not known:
        _preview(session, spec)
        return
    client = _client(session, controller)
    job = known[0] if known else _submit(session, controller, client, spec, key or uuid.uuid4().hex)
    _report(session, controller, client, [job])
    if session.controls.detach or session.check:
        logs = _command_line(session, "managed_logs", job)
        session.sum_up(f"Managed job {job['id']} is {job['status']}. Follow it with: {logs}")
        return
    session.say(f"Managed job {job['id']} is submitted. Ctrl-C stops following it, and the job goes on.")
    job = _follow(session, client, job, "job")
    _report(session, controller, client, [job])
    conclude(session, client, job, spec)


def conclude(session: Session, client: ControllerClient, job: Job, spec: ClusterSpec) -> None:
    """The outcome is told once, even if the outputs cannot be fetched: in the summary, or as the error."""
    if job["status"] == "succeeded":
        session.sum_up(_outcome(job))
    else:
        kind = {"failed": "job", "cancelled": "job", "failed_setup": "setup"}.get(job["status"], "provision")
        logs = _command_line(session, "managed_logs", job, f"-e muster_log={kind}")
        session.report.error = f"{_outcome(job)}\nIts log: {logs}"  # kept if the fetch fails as well
    _fetch_outputs(session, client, job, spec)
    if session.report.error:
        raise MusterError(session.report.error)


def _preview(session: Session, spec: ClusterSpec) -> None:
    from . import preview

    limit = open_for(spec, session.context).traits.max_name_length
    preview.show(session, replace(spec, name=cluster_name(spec.name, 0, "plan", limit), autostop=None), LaunchOptions())


def _submit(session: Session, controller: Controller, client: ControllerClient, spec: ClusterSpec, key: str) -> Job:
    secrets = secret_values(spec, session.controls.secrets)
    provider = open_for(spec, session.context)
    facts: dict[str, Any] = {"resources": table.resources_of(spec), "name_limit": provider.traits.max_name_length}
    facts["max_lifetime"] = spec.autostop.max_lifetime if spec.autostop else None
    placed = specs.as_launched_by(spec, controller.cluster, session.context)
    if spec.provider in CLOUDS and controller.spec.provider != "static":
        # The controller has another identity and profile. The clusters stay the user's, in the user's region.
        regions = spec.regions or tuple(filter(None, provider.listed_regions()))
        placed = replace(placed, owner=owner_of(session, spec), regions=regions)
    if placed.managed.capacity_timeout is None and session.controls.retry_until_up:
        placed = replace(placed, managed=replace(placed.managed, capacity_timeout=session.controls.retry_until_up))
    client.install(specs.service_environment(controller.spec, session.context))
    if spec.holds_results:
        outputs.protect(session, controller.spec, controller.cluster, [(KEPT_OUTPUTS, None)])
    name = spec.job.name or spec.name
    update_controller(open_for(controller.spec, session.context), controller.cluster)
    job, session.report.changed = client.submit(name, placed, key, session.playbook.cwd, secrets, **facts)
    return job


def _fetch_outputs(session: Session, client: ControllerClient, job: Job, spec: ClusterSpec) -> None:
    targets = {path: output.target for path, output in bundle.kept_outputs(spec).items()}
    if targets and job["duration"]:
        fetched = client.fetch(job["id"], targets)
        session.report.changed |= fetched.changed
        if fetched.lines:
            session.sum_up(f"Its outputs are saved in {', '.join(targets.values())}")


def status(session: Session) -> None:
    controller, full = find_controller(session), session.controls.all
    if not controller.cluster.exists:
        session.sum_up(
            f"There is no controller {controller.spec.name} on {controller.spec.provider}, so no managed job."
        )
        return
    if not controller.is_running:
        _show_last_known(session, controller, "is stopped")
        return
    client = _client(session, controller)
    try:
        jobs, trouble = client.list_jobs(None if full else NEWEST_FEW, **_which(session))
    except NodeUnreachable:
        _show_last_known(session, controller, "does not answer")
        raise
    _check_name(session, jobs)
    _report(session, controller, client, jobs)
    session.sum_up(table.format_jobs(jobs, full) if jobs else "There is no managed job.")
    if trouble:
        raise NotWorking(trouble)


def _show_last_known(session: Session, controller: Controller, state: str) -> None:
    known, which = controller.memory, _which(session)
    jobs = [job for job in known.jobs if which.get("job_id", job["id"]) == job["id"]]
    jobs = [job for job in jobs if which.get("name", job["name"]) == job["name"]]
    advice = "Add -e muster_wake=true to start it and ask."
    session.report.jobs = list(map(table.to_result, jobs))
    session.report.more["age"] = None if known.seen is None else round(time.time() - known.seen)
    if known.seen is None:
        session.sum_up(
            f"The controller {controller.spec.name} {state}, and this machine has not seen its jobs. {advice}"
        )
        return
    age = format_duration(time.time() - known.seen)
    session.sum_up(f"The controller {controller.spec.name} {state}. This is what it said {age} ago. {advice}")
    session.sum_up(table.format_jobs(jobs, session.controls.all))


def logs(session: Session) -> None:
    controls, controller = session.controls, find_controller(session)
    client = _client(session, controller)
    jobs = client.list_jobs(None if controls.all else 1, **_which(session))[0]
    _check_name(session, jobs)
    if not jobs:
        raise MusterError("There is no such managed job. managed_status lists them.")
    if controls.log_dir or controls.all:
        _download(session, client, jobs if controls.all else jobs[:1])
        return
    job = jobs[0]
    if controls.log == "setup":
        _show_setup_logs(session, client, job)
    elif controls.follow is False:
        job = client.follow(job["id"], controls.log, session.say, tail=controls.tail)
    else:
        job = _follow(session, client, job, controls.log)
    _report(session, controller, client, [job])
    session.sum_up(_outcome(job))


def _show_setup_logs(session: Session, client: ControllerClient, job: Job) -> None:
    node = (session.controls.node or "").removeprefix(f"{job['cluster']}-")
    wanted = f"setup-{node}-" if node else "setup-"
    kinds = [kind for kind in client.logs_kept(job["id"]) if kind.startswith(wanted)]
    if not kinds:
        session.sum_up("No such setup has ended yet. The head's output so far is in -e muster_log=provision.")
    for kind in kinds:
        session.say(f"Setup on {kind.removeprefix('setup-')}:")
        client.follow(job["id"], kind, session.say, tail=session.controls.tail)


def _download(session: Session, client: ControllerClient, jobs: Sequence[Job]) -> None:
    folder = Path(session.controls.log_dir or session.playbook.cwd / "managed-logs")
    if not session.check:
        jobs = [client.save_kept(job["id"]) if job.get("cluster_stopped") else job for job in jobs]
    session.report.jobs, session.report.changed = list(map(table.to_result, jobs)), session.check
    for job in () if session.check else jobs:
        session.report.changed |= client.fetch(job["id"], {".": str(folder / f"job-{job['id']}")}).changed
    session.sum_up(f"The logs and outputs {'would be' if session.check else 'are'} saved in {folder}")
    if kept := [job for job in jobs if job.get("cluster_stopped") and not session.check]:
        raise MusterError("\n".join(map(_outcome, kept)))


def cancel(session: Session, key: str | None = None) -> None:
    if key and (session.controls.job_id or session.controls.all):
        raise MusterError("idempotency_key chooses one job to cancel, so leave out `id` and `all`.")
    which = {"key": key} if key else _which(session)
    if not which and not session.controls.all:
        raise MusterError("Say which jobs to cancel, with muster_job_id, muster_job_name or muster_all=true.")
    controller = find_controller(session)
    client = _client(session, controller)
    session.clusters.check_owner(controller.spec, controller.cluster, session.controls.force)
    jobs = client.list_jobs(0, **which)[0]
    _check_name(session, jobs)
    if "name" in which and not jobs:
        raise MusterError(f"No managed job is called {which['name']}. managed_status lists them.")
    ids = [job["id"] for job in jobs if job["status"] in UNFINISHED]
    session.report.changed = any(job["status"] in UNFINISHED and job["status"] != "cancelling" for job in jobs)
    if ids and not session.check:
        jobs = client.cancel(ids)
        session.report.jobs = list(map(table.to_result, jobs))
        if not session.controls.detach:
            jobs = [client.await_settled(job_id) for job_id in ids]
    _report(session, controller, client, jobs)
    session.sum_up("\n".join(map(_outcome, jobs)) or "No managed job is unfinished.")


def _which(session: Session) -> dict[str, object]:
    controls, inputs = session.controls, session.inputs
    if controls.job_id:
        return {"job_id": controls.job_id}
    name = controls.job_name
    if not name and inputs.name:
        name = inputs.resolve().job.name or inputs.name
    return {"name": name} if name else {}


def _check_name(session: Session, jobs: Sequence[Job]) -> None:
    for job in jobs:
        job_choice.check_name(session.controls, job["id"], job["name"])


def _client(session: Session, controller: Controller) -> ControllerClient:
    where = f"{controller.spec.name} on {controller.spec.provider}"
    if not controller.cluster.exists:
        raise MusterError(
            f"There is no controller {where}. The playbook managed_launch makes it; "
            "to name another, give muster_provider or muster_controller."
        )
    if not controller.is_running:
        raise MusterError(f"The controller {where} is stopped, so nothing was done. Add -e muster_wake=true.")
    return ControllerClient(session.head(controller.cluster), session.context)


def _follow(session: Session, client: ControllerClient, job: Job, kind: str) -> Job:
    try:
        return client.follow(
            job["id"], kind, session.say, lambda now: session.say(describe_state(now)), session.controls.tail
        )
    except NodeUnreachable as error:
        again = _command_line(session, "managed_logs", job)
        raise MusterError(f"{error}\nThe job does not depend on this connection. Follow it with: {again}") from error


def _report(session: Session, controller: Controller, client: ControllerClient, jobs: Sequence[Job]) -> None:
    """Also keeps the table that is shown while the controller is stopped."""
    session.report.jobs = list(map(table.to_result, jobs))
    if not session.check:
        with suppress(MusterError):
            newest, seen = client.list_jobs(NEWEST_FEW)[0], time.time()
            memory.remember(session.context, replace(controller.memory, jobs=newest, seen=seen))


def _outcome(job: Job) -> str:
    if job["status"] in UNFINISHED:
        return f"{describe_state(job)}."
    facts = f"running {format_duration(job['duration'])} of {format_duration(job['total_time'])}"
    facts += f", recoveries {table.recoveries_of(job)}" + (f", about {table.cost_of(job)}" if job["cost"] else "")
    reason = f": {job['reason']}" if job["reason"] else "."
    kept = f"\nFor now {table.kept_advice(job)}" if job.get("cluster_stopped") else ""
    return f"Managed job {job['id']} ended as {job['status']} ({facts}){reason}{kept}"


def _command_line(session: Session, playbook: str, job: Job, *more: str) -> str:
    words = [session.playbook.program, f"muster.cluster.{playbook}", f"-e muster_job_id={job['id']}"]
    return " ".join([*words, f"-e muster_provider={job['provider']}", *more])
