"""What every call has in common: verbs, kinds of error, and decoding."""

from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from typing import Any, Generic, NoReturn, Optional, TypedDict, TypeVar, Union, get_args, get_origin

# Shell start files may print, so a reply is found by its marker.
MARKER = b"\n@muster-reply@"

T = TypeVar("T")
Request = TypeVar("Request", bound=Mapping[str, object])
Result = TypeVar("Result", bound=Mapping[str, object])
# For a parameter that takes a Request. The second member is never passed: it makes mypy take the type from the verb
# first, and then check a dict literal against it.
Arguments = Union[Request, Callable[[Request], NoReturn]]


class StrEnum(str, Enum):
    """An enum that compares, prints and is written to JSON as its value, on every Python from 3.9."""

    def __str__(self) -> str:
        return str.__str__(self)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class ErrorKind(StrEnum):
    """Why a call failed, for the callers that act on the cause."""

    FAILED = "failed"
    BUG = "bug"
    SYSTEM = "system"
    DISK_FULL = "disk_full"
    FORMAT = "format"  # a newer release wrote the node's files
    OUTDATED = "outdated"  # the node has another version of skylet than the caller requires
    UNKNOWN = "unknown"  # the node's skylet is too old to know the verb
    FOREIGN = "foreign"  # the host is part of another cluster
    HALTED = "halted"
    NEEDS_ROOT = "root"
    PORT = "port"
    NO_PYTHON = "no_python"
    NOT_HEAD = "not_head"
    NO_JOB = "no_job"
    NO_NODE = "no_node"
    UNFIT = "unfit"  # the job asks for more than the cluster has
    NO_JOB_CONTROLLER = "no_controller"
    NOT_WORKING = "not_working"  # the job controller's service is down
    # The client finds these by itself.
    ABSENT = "absent"
    UNREACHABLE = "unreachable"
    STEP = "step"
    RAY = "ray"


class Verb(Generic[Request, Result]):
    """The name of a call, with the types of its request and of its result."""

    def __init__(self, name: str, request: type[Request], result: type[Result]) -> None:
        self.name, self.request, self.result = name, request, result

    def __repr__(self) -> str:
        return f"Verb({self.name!r})"


class Empty(TypedDict):
    pass


class Changed(TypedDict):
    changed: bool


class RootPassword(TypedDict):
    method: str  # sudo or su
    password: str


class Loan(TypedDict, total=False):
    """The key `loan` of any request: what the node may use for the call and the steps that it starts, and not keep."""

    environment: dict[str, str]
    root: RootPassword


def decode(kind: type[T], parsed: Any) -> T:
    """Returns parsed JSON as `kind`, with enum members in place of their values.

    Nothing is checked, since the other side may be of another release: missing keys stay missing, unknown ones are
    kept, and a value that an enum lacks stays text and equals no member.
    """
    hint: Any = kind
    convert = _converter(hint)
    decoded: T = convert(parsed) if convert else parsed
    return decoded


@cache
def _converter(kind: Any) -> Optional[Callable[[Any], Any]]:
    """None for a type with no enum in it, so that large listings are not walked."""
    if get_origin(kind) is not None:
        return _container_converter(kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        members = {member.value: member for member in kind}
        return lambda value: members.get(value, value)
    hints = kind.__annotations__ if isinstance(kind, type) and issubclass(kind, dict) and kind is not dict else {}
    fields = {name: convert for name, hint in hints.items() if (convert := _converter(hint))}
    if not fields:
        return None
    return lambda value: (
        value and {name: fields[name](each) if name in fields else each for name, each in value.items()}
    )


def _container_converter(kind: Any) -> Optional[Callable[[Any], Any]]:
    """For an Optional, a list or a mapping, of which only the values are converted."""
    origin, inner = get_origin(kind), [each for each in get_args(kind) if each not in (type(None), Ellipsis)]
    convert = _converter(inner[-1]) if inner else None
    if convert is None or origin is Union:
        return convert
    if issubclass(origin, Mapping):
        return lambda value: value and {name: convert(each) for name, each in value.items()}
    return lambda value: value and [convert(each) for each in value]
