"""Setting autostop, and the leases that hold it off."""

from collections.abc import Mapping, Sequence
from typing import Optional, TypedDict

from .core import Empty, StrEnum, Verb


class _PowerOffCommands(TypedDict):
    stop: Sequence[str]
    terminate: Sequence[str]
    as_root: bool


class PowerOffSettings(_PowerOffCommands, total=False):
    """The commands with which a node ends itself."""

    check: Sequence[str]  # run when autostop is set; a failure means that the others would fail too
    files: Mapping[str, str]  # private files that the commands need, by name
    terminate_as_user: bool


class AutostopSettings(TypedDict, total=False):
    """Times are in seconds. With neither `idle` nor `max_lifetime`, autostop is off."""

    idle: Optional[float]
    down: bool
    max_lifetime: Optional[float]
    before: Optional[str]
    before_timeout: Optional[float]
    ssh: bool
    # None on a machine that is not ours to power off. A rented node refuses settings that leave it out.
    power_off: Optional[PowerOffSettings]


class AutostopState(TypedDict):
    """The settings, with the daemon's clocks where it runs."""

    idle: Optional[float]
    down: bool
    max_lifetime: Optional[float]
    idle_left: Optional[float]
    lifetime_left: Optional[float]
    busy: list[str]
    held: bool
    error: Optional[str]
    summary: str


class AutostopRequest(TypedDict, total=False):
    cluster: Optional[str]
    autostop: Optional[AutostopSettings]  # without it, the call only reads
    check: bool


class AutostopResult(TypedDict):
    changed: bool
    autostop: AutostopState


class LeaseName(StrEnum):
    """The leases that both sides know. Any other name will do too, and is shown as it is."""

    LAUNCH = "launch"
    EXEC = "exec"
    FILES = "files"
    SUBMISSION = "submission"


class _Lease(TypedDict):
    name: str
    seconds: Optional[float]  # zero releases it, and None keeps it until then


class LeaseRequest(_Lease, total=False):
    hold: bool  # whether it also suspends max_lifetime


AUTOSTOP = Verb("autostop", AutostopRequest, AutostopResult)
LEASE = Verb("lease", LeaseRequest, Empty)
