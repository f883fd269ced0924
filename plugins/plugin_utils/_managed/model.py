"""What the control machine and the job controller both know of a managed job: its states, its report and its names."""

# No `from __future__ import annotations`: `decode` reads the types of a reply at run time.
import re
from typing import TypedDict

from ...module_utils._skylet.jobs import timestamp
from ...module_utils._skylet.protocol.core import StrEnum, decode

# Added to the cluster's name in the tag of a node that is saving its work while its replacement boots.
RETIRED = "-old"
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


class ManagedStatus(StrEnum):
    """The states of a managed job, as docs/managed-jobs.md lists them."""

    PENDING = "pending"
    STARTING = "starting"
    RUNNING = "running"
    RECOVERING = "recovering"
    CANCELLING = "cancelling"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"
    FAILED = "failed"
    FAILED_SETUP = "failed_setup"
    FAILED_PRECHECKS = "failed_prechecks"
    FAILED_NO_RESOURCE = "failed_no_resource"
    FAILED_CONTROLLER = "failed_controller"


LAUNCHING = (ManagedStatus.PENDING, ManagedStatus.STARTING, ManagedStatus.RECOVERING)
UNFINISHED = (*LAUNCHING, ManagedStatus.RUNNING, ManagedStatus.CANCELLING)


class _JobFields(TypedDict):
    id: int
    name: str
    run_id: str | None
    reason: str | None
    setback: str | None  # the error after which the job controller keeps trying
    exit_code: int | None
    recoveries: int
    attempts: int
    resources: str
    hardware: str | None
    provider: str
    region: str | None
    zone: str | None
    cluster: str
    cluster_deleted: bool
    cluster_stopped: bool
    total_time: float
    duration: float
    cost: float | None


class ManagedJobInfo(_JobFields):
    """A job as the job controller reports it and the control machine caches it. Times are seconds since the epoch."""

    status: ManagedStatus
    submitted: float
    ended: float | None


class ManagedJobResult(_JobFields):
    """A job in `muster_result`, as the module managed_job_info documents it. Times are in ISO 8601."""

    status: str
    submitted: str | None
    ended: str | None


def decode_job(job: ManagedJobInfo) -> ManagedJobInfo:
    """Completes a job that was read from JSON. A job controller of format 1 leaves two fields out."""
    job = decode(ManagedJobInfo, job)
    return {**job, "run_id": job.get("run_id"), "cluster_stopped": job.get("cluster_stopped", False)}


def to_result(job: ManagedJobInfo) -> ManagedJobResult:
    """Returns the job as playbooks and modules show it."""
    fields: _JobFields = job
    submitted, ended = timestamp(job["submitted"]), timestamp(job["ended"])
    return {**fields, "status": str(job["status"]), "submitted": submitted, "ended": ended}


def is_settled(job: ManagedJobInfo) -> bool:
    """Says whether the job has ended and its cluster is deleted or stopped, so that nothing is left to do for it."""
    return job["cluster_deleted"] or job["cluster_stopped"]


def cluster_name(job_name: str, job_id: int, token: str, limit: int) -> str:
    """Names a job's cluster, like `train-7-k3f9`, in at most `limit` characters even with RETIRED added.

    `token` is the job controller's, which keeps the name apart from those that other job controllers choose.
    """
    room = limit - len(RETIRED) - len(token) - 2
    number = str(job_id) if len(str(job_id)) < room else _base36(job_id)
    words = re.sub(r"[^a-z0-9]+", "-", job_name.lower()).lstrip("0123456789-") or "job"
    return f"{words[: max(room - len(number), 1)].rstrip('-')}-{number}-{token}"


def _base36(number: int) -> str:
    return (_base36(number // 36) if number >= 36 else "") + _DIGITS[number % 36]
