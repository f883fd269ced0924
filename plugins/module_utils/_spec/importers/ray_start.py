"""What a Ray launcher file's start commands ask for. The commands themselves are never run."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..syntax.compound import Script
from ..syntax.report import Place, Sourced, quote
from .section import Tree, checked, each

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# Comments and redirections, outside quotes.
_NOT_A_WORD = re.compile(r"""(?P<quoted>'[^']*'|"(?:\\.|[^"\\])*")|(?<!\S)(?:#.*|[0-9&]?>[>&]?\s*[^\s;&|)]+)""")
_SAME_HERE = ("--head", "--address", "--block")
_CLUSTER_WIDE = {"--port": "port", "--temp-dir": "temp_dir", "--include-dashboard": "dashboard"}
_LEFT_OUT = {
    "--autoscaling-config": "Ray's autoscaler would be a second manager of the nodes",
    "--node-ip-address": "each node's internal address is used",
    "--redis-password": "Ray's token authentication protects the cluster",
}


@dataclass
class RayStart:
    cluster: Tree = field(default_factory=dict)  # keys of the top-level `ray`
    options: list[str] = field(default_factory=list)
    env: Tree = field(default_factory=dict)
    resources: Tree = field(default_factory=dict)
    object_store_gb: str | None = None


def read_start_commands(commands: Sourced | None, *, shares_ports: bool) -> RayStart:
    """Reads the options of `ray start`. With `shares_ports`, nodes share a machine and get no fixed port."""
    start = RayStart()
    for item in each(commands):
        try:
            for words in _simple_commands(checked(item, Script()) or ""):
                _read_command(words, item.origin, start, shares_ports)
        except ValueError:
            item.origin.fail("has a quote that is not closed, or ends in a backslash")
    return start


def _simple_commands(text: str) -> Iterator[list[str]]:
    """The words of each command, less redirections. A `$(...)` becomes a bare `$`, which marks it as not literal."""
    text = re.sub(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`", "$", text.replace("\\\n", " "))
    text = _NOT_A_WORD.sub(lambda match: match["quoted"] or "", text)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words: list[str] = []
    for word in [*lexer, ";"]:
        if not re.fullmatch(r"[;&|()\n]+", word):
            words.append(word)
        elif words:
            yield words
            words = []


def _read_command(words: list[str], place: Place, start: RayStart, shares_ports: bool) -> None:
    assigned: dict[str, str] = {}
    while words and (words[0] in ("export", "env", "exec", "nohup") or _ASSIGNMENT.fullmatch(words[0])):
        name, equals, value = words.pop(0).partition("=")
        assigned |= {name: value} if equals else {}
    program = " ".join([words[0].rpartition("/")[2], *words[1:2]]) if words else ""
    if program in ("", "ray start"):
        for name, value in assigned.items():
            if "$" in value:
                place.warn(f"{name} is left out, since its value needs a shell; set it in `ray.env`")
            else:
                start.env[name] = Sourced(value, place)
        for option, given in _options(words[2:]):
            _read_option(option, given, place, start, shares_ports)
    elif program == "ray stop":
        place.warn("`ray stop` is not run; only this cluster's Ray is restarted, and only when needed")
    elif words[0] == "ulimit":
        place.warn("`ulimit` is not run; Ray's limit of open files is raised for you")
    elif words[0] not in ("true", ":"):
        place.warn(f"{quote(words[0])} is not run; move it to `setup` or `run`, or name an interpreter in `python`")


def _options(words: list[str]) -> Iterator[tuple[str, str | None]]:
    while words:
        option, equals, value = words.pop(0).partition("=")
        if equals:
            yield option, value
        else:
            yield option, words.pop(0) if words and not words[0].startswith("-") else None


def _read_option(option: str, value: str | None, place: Place, start: RayStart, shares_ports: bool) -> None:
    if option in _SAME_HERE:
        return
    if option in _LEFT_OUT:
        place.warn(f"{option} is left out: {_LEFT_OUT[option]}")
    elif "$" in option + (value or ""):
        place.warn(f"{quote(option)} is left out, since its value needs a shell; set it in `ray.start_options`")
    elif shares_ports and option.endswith("-port"):
        place.warn(f"{option} is left out: local nodes share this machine, so each gets ports of its own")
    elif option in _CLUSTER_WIDE:
        start.cluster[_CLUSTER_WIDE[option]] = Sourced(value, place)
    elif option == "--resources":
        start.resources |= {name: Sourced(count, place) for name, count in _json_mapping(value, place).items()}
    elif option == "--object-store-memory" and re.fullmatch(r"[0-9]{1,15}", value or ""):
        start.object_store_gb = str(int(value or 0) / 2**30)
    else:
        start.options.append(option if value is None else f"{option}={value}")


def _json_mapping(text: str | None, place: Place) -> dict[str, Any]:
    try:
        found = json.loads(text or "", parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict) or not all(isinstance(count, str) for count in found.values()):
        place.fail("--resources takes a JSON mapping of names to numbers, inside single quotes")
        return {}
    return found
