"""Which of a cluster's jobs muster_job_id, muster_job_name and muster_all mean."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import format_names
from ...module_utils._spec.controls import Controls
from .._setup import jobs
from .._setup.client import NodeClient
from .._setup.jobs import Job
from .session import Session


def check_name(controls: Controls, job_id: int, name: str | None) -> None:
    """Raises MusterError if muster_job_name is given and a job that was chosen in another way has another name."""
    if controls.job_name and controls.job_name != name:
        raise MusterError(
            f"Job {job_id} is called {name or 'nothing'}, not {controls.job_name}. Choose it by its ID or by its name."
        )


def matching(controls: Controls, listed: Sequence[Job]) -> list[Job]:
    """Returns the jobs that have the ID and the name, where these are given."""
    return [job for job in listed if controls.job_id in (None, job.id) and controls.job_name in (None, job.name)]


def candidates(session: Session, head: NodeClient) -> list[Job]:
    """Returns the job with the ID, all with the name, all with muster_all, or else the newest. The newest is first.

    A spec that names its job stands for that name, as it does for managed jobs.
    """
    controls = session.controls
    if controls.job_id:
        job = jobs.get(head, controls.job_id, session.context)
        check_name(controls, job.id, job.name)
        return [job]
    name = controls.job_name or (None if controls.all else session.inputs.job_name)
    if not name:
        return jobs.list_jobs(head, limit=None) if controls.all else [jobs.get(head, None, session.context)]
    listed = jobs.list_jobs(head, limit=None)
    if named := [job for job in listed if job.name == name]:
        return named
    others = format_names(list(dict.fromkeys(job.name for job in listed if job.name)))
    raise MusterError(f"No job is called {name}. " + (f"The names in use are {others}." if others else "See `status`."))


def to_cancel(session: Session, head: NodeClient) -> list[Job]:
    """Returns the jobs that `cancel` means. Raises MusterError if a name could mean several."""
    controls, found = session.controls, candidates(session, head)
    unfinished = [job for job in found if not job.finished]
    if controls.all:
        return unfinished
    if controls.job_name and len(unfinished) > 1:
        raise MusterError(
            f"The jobs {format_names([str(job.id) for job in unfinished])} are all called {controls.job_name}, so "
            "none was cancelled. Choose one with muster_job_id, or add muster_all=true to cancel them all."
        )
    return (unfinished or found)[:1]
