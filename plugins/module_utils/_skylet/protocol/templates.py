"""The two files that an operator can replace, as they travel to a node: rendered, but for what only the node knows."""

import re
from typing import NamedTuple

from .core import StrEnum


class Template(StrEnum):
    """By the name of the default, in the role skylet's folder `templates`."""

    UNIT = "skylet.service.j2"
    LOG_ROTATION = "log-rotation.conf.j2"


class UnitValues(NamedTuple):
    """What the node puts into its unit. A template has each as the variable `skylet_unit_<name>`."""

    user: str
    environment: str
    command: str
    target: str


class LogLimits(NamedTuple):
    """The keys of the log rotation file. All but the last are in bytes."""

    job_log: int
    all_job_logs: int
    setup_log: int
    other_log: int
    ray_log: int
    ray_log_backups: int


# By variable: what stands in its place until the node fills it in.
PLACEHOLDERS = {f"skylet_unit_{name}": f"@skylet_unit_{name}@" for name in UnitValues._fields}
_UNIT_KEYS = UnitValues("User", "Environment", "ExecStart", "WantedBy")
SMALLEST_LOG_LIMIT = 64 << 10
_SHIFTS = {"": 0, "K": 10, "M": 20, "G": 30}


def render_default(source: str) -> str:
    """Returns what Jinja would make of one of our own templates, where there is no Jinja."""
    text = re.sub(r"(?s)\{#.*?#\}\n", "", source)
    return re.sub(r"\{\{ (\w+) \}\}", lambda match: PLACEHOLDERS[match[1]], text)


def fill_unit(text: str, values: UnitValues) -> str:
    """Returns the unit as systemd gets it. A line whose value is empty is left out."""
    filled = dict(zip(PLACEHOLDERS.values(), values))
    lines = [line for line in text.splitlines(True) if all(value or mark not in line for mark, value in filled.items())]
    return re.sub("|".join(filled), lambda match: filled[match[0]], "".join(lines))


def check_unit(text: str) -> None:
    """Raises ValueError if this unit would not bring skylet back as its user, or would end Ray and jobs with it."""
    for key, (name, mark) in zip(_UNIT_KEYS, PLACEHOLDERS.items()):
        if not any(mark in value.split() for value in _values(text, key)):
            raise ValueError(f"it must have {name} in {key}=, as the default does")
    if _values(text, "KillMode")[-1:] != ["process"]:
        raise ValueError("it must keep KillMode=process, or a restart of skylet would end Ray and every job")


def _values(unit: str, key: str) -> list[str]:
    return [value.strip() for value in re.findall(rf"(?m)^[ \t]*{key}[ \t]*=(.*)", unit.replace("\\\n", " "))]


def read_limits(text: str) -> dict[str, int]:
    """Returns the keys that a log rotation file states. Raises ValueError for a line that is wrong."""
    limits = {}
    for line in filter(None, (line.partition("#")[0].strip() for line in text.splitlines())):
        key, __, value = (part.strip() for part in line.partition("="))
        if key not in LogLimits._fields:
            raise ValueError(f"`{line}` is not KEY = VALUE, with one of the keys {', '.join(LogLimits._fields)}")
        size = re.fullmatch(r"([0-9]+) ?(?:([KMG])(?:I?B)?)?", value.upper())
        if key == "ray_log_backups":
            if not size or size[2] or int(size[1]) < 1:
                raise ValueError(f"`{line}` needs a whole number of 1 or more")
        elif not size or int(size[1]) << _SHIFTS[size[2] or ""] < SMALLEST_LOG_LIMIT:
            raise ValueError(f"`{line}` needs a size of 64K or more, such as 500M or 2G")
        limits[key] = int(size[1]) << _SHIFTS[size[2] or ""]
    return limits
