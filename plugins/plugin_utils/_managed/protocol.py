"""The requests that the control machine sends to the job controller, and their replies.

skylet carries them. A request's fields are its arguments on the wire, so changing one means raising REQUEST_FORMAT.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypedDict, TypeVar, get_args

from .model import ManagedJobInfo

# Of the database and the jobs' folders. Raise it for a new field of JobRecord or a new key of the spec too: that is
# what keeps an older release from taking over a job controller whose jobs it cannot read.
STORE_FORMAT = 2
# Of requests with their archives. While it stays, any release can ask about the jobs of any other.
REQUEST_FORMAT = 1

ReplyT_co = TypeVar("ReplyT_co", covariant=True)


class JobReply(TypedDict):
    job: ManagedJobInfo


class JobsReply(TypedDict):
    jobs: list[ManagedJobInfo]


class SubmitReply(JobReply):
    created: bool


class LogReply(JobReply):
    """The log's bytes follow the reply."""

    offset: int  # where the next read goes on
    size: int


class KeptFilesReply(TypedDict):
    folder: str  # on the job controller
    logs: list[str]  # their kinds, oldest first


class Request(Generic[ReplyT_co]):
    """A request whose reply is a ReplyT_co. Each is safe to repeat."""

    method: ClassVar[str]
    reply: type[ReplyT_co]
    acts: ClassVar[bool] = False  # if so, skylet refuses it unless the service runs and can carry it out


@dataclass(frozen=True)
class Submit(Request[SubmitReply]):
    """Adds a job, unless there is one with this key."""

    method = "submit"
    reply = SubmitReply
    acts = True

    key: str
    name: str
    spec: Mapping[str, Any]  # the user's cluster file, with local paths relative to the job's folder
    upload: str  # the name under which the archive of its files was uploaded
    secrets: Mapping[str, str] = field(repr=False)
    resources: str  # for the table of jobs
    name_limit: int  # the longest cluster name that its provider takes
    max_lifetime: float | None = None


@dataclass(frozen=True)
class ListJobs(Request[JobsReply]):
    """Lists jobs, newest first: by ID, key or name, or else the newest `limit` and every unsettled one."""

    method = "list_jobs"
    reply = JobsReply

    limit: int | None = None
    job_id: int | None = None
    key: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class Cancel(Request[JobsReply]):
    """Marks jobs as cancelled, and does not wait for them to end."""

    method = "cancel"
    reply = JobsReply
    acts = True

    ids: Sequence[int]


@dataclass(frozen=True)
class RetrySave(Request[JobReply]):
    """Has the service start a job's stopped cluster, and try to save its outputs again."""

    method = "save_kept"
    reply = JobReply
    acts = True

    job_id: int


@dataclass(frozen=True)
class ReadLog(Request[LogReply]):
    """Reads a piece of a log, from `offset` or from its last `tail` lines."""

    method = "log"
    reply = LogReply

    job_id: int
    kind: str
    offset: int = 0
    tail: int | None = None
    wait: float = 0  # seconds to wait for more of the log, or for the job's state to change


@dataclass(frozen=True)
class ListKeptFiles(Request[KeptFilesReply]):
    """Asks where a job's logs and outputs are kept."""

    method = "kept"
    reply = KeptFilesReply

    job_id: int


AnyRequest = Submit | ListJobs | Cancel | RetrySave | ReadLog | ListKeptFiles
AnyReply = JobReply | JobsReply | KeptFilesReply
REQUESTS: dict[str, type[AnyRequest]] = {kind.method: kind for kind in get_args(AnyRequest)}
