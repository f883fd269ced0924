"""Shapes for the few keys whose written form differs from the model's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .errors import Invalid
from .model import FileMount, Output, PortRange
from .report import Place
from .scalars import TEXT, VERBATIM
from .shapes import Leaf, ListOf, MapOf, Record, Schema, Shape, describe, from_text
from .tree import is_blank, to_python

# In an option, a comma is never what parts it from the next.
_LINES = ListOf(TEXT, lambda text: text.splitlines(), unique=False)


class Script(Shape):
    """Bash, as one text or as a list of lines."""

    kind = "bash"

    def read(self, value: Any, place: Place) -> str | None:
        lines = value if isinstance(value, list) else [value]
        text = "\n".join(filter(None, (VERBATIM.read(line, place) for line in lines))).replace("\r\n", "\n")
        return None if is_blank(text) else text

    def dump(self, value: Any) -> Any:
        return value

    def schema(self) -> Schema:
        return {"type": ["string", "boolean", "array"], "items": {"type": "string"}}


@dataclass(frozen=True)
class Arguments(Shape):
    """Options for another program, split as a shell would split them. Nothing in them is expanded."""

    refused: Mapping[str, str] = field(default_factory=dict)
    kind = "list of options"

    def read(self, value: Any, place: Place) -> tuple[str, ...]:
        try:
            words = [word for text in _LINES.read(value, place) for word in shlex.split(text)]
        except ValueError:
            raise Invalid("has a quote that is not closed, or ends in a backslash") from None
        for option in (word.partition("=")[0] for word in words):
            if option in self.refused:
                place.fail(f"{option} cannot be given; {self.refused[option]}")
        return tuple(words)

    def dump(self, value: Any) -> Any:
        return [shlex.quote(word) for word in value]

    def schema(self) -> Schema:
        return ListOf(TEXT).schema()


class PublicKeys(ListOf):
    """Each item may be a file with several keys."""

    def read(self, value: Any, place: Place) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for keys in super().read(value, place) for key in keys))


class GpuChoices(ListOf):
    """Also `{A100: 4}` and `{A100:4}`; YAML reads the second as one key with no value."""

    def read(self, value: Any, place: Place) -> tuple[Any, ...]:
        value = from_text(value)
        choices = value if isinstance(value, list) else [value]
        if any(isinstance(choice, dict) for choice in choices):
            value = [text for choice in choices for text in self._spell(choice)]
        return super().read(value, place)

    @staticmethod
    def _spell(choice: Any) -> list[Any]:
        if not isinstance(choice, dict):
            return [choice]
        return [name if count is None else f"{name}:{count}" for name, count in choice.items()]


class SecretNames(ListOf):
    def read(self, value: Any, place: Place) -> tuple[Any, ...]:
        value = from_text(value)
        if isinstance(value, dict):
            if not all(map(is_blank, value.values())):
                raise Invalid("takes names only; values come from your environment, or the variable muster_secrets")
            value = list(value)
        return super().read(value, place)


class Port(Record):
    def build(self, value: Any) -> PortRange:
        first, last = value["port"]
        return PortRange(first, last, value["from"]) if "from" in value else PortRange(first, last)

    def read(self, value: Any, place: Place) -> dict[str, Any] | None:
        known = len(place.report.problems)
        found = super().read(value, place)
        if found and found.get("from") == () and len(place.report.problems) == known:
            raise Invalid("has an empty `from`; leave it out to open the port to everyone")
        return found

    def dump(self, value: PortRange) -> Any:
        port = value.first if value.first == value.last else str(value)
        return port if value == PortRange(value.first, value.last) else {"port": port, "from": list(value.from_)}


class Host(Record):
    """Also `user@address:port`."""

    def read(self, value: Any, place: Place) -> dict[str, Any] | None:
        if isinstance(value, str) and (parts := re.fullmatch(r"(?:(\S+)@)?([\w.-]+)(?::([0-9]+))?", value.strip())):
            user, address, port = parts.groups()
            if user or port:
                value = {"user": user, "address": address, "port": port}
        return super().read(value, place)


class Group(Record):
    """A group that is only named is one node with the common settings."""

    def is_unset(self, value: Any) -> bool:
        return False

    def read(self, value: Any, place: Place) -> dict[str, Any] | None:
        return super().read({} if is_blank(value) else value, place)


class Mounts(MapOf):
    def build(self, value: Any) -> tuple[FileMount, ...]:
        return tuple(self._mount(target, **settings) for target, settings in value.items())

    @staticmethod
    def _mount(target: str, source: str, mode: Any = None) -> FileMount:
        return FileMount(target, source, mode or ("mount" if source.startswith("efs://") else "copy"))

    def dump(self, value: tuple[FileMount, ...]) -> Any:
        return {
            mount.target: mount.source
            if mount == self._mount(mount.target, mount.source)
            else {"source": mount.source, "mode": mount.mode}
            for mount in value
        }


class Outputs(MapOf):
    def build(self, value: Any) -> tuple[Output, ...]:
        return tuple(Output(target, source) for target, source in value.items())

    def dump(self, value: tuple[Output, ...]) -> Any:
        return {output.target: output.source for output in value}


_OURS = "it is set for you, and a safe launch depends on it"
_ONE_TIME = "spot requests are one-time, or they would bring instances back after `down`"
# Path in the request, the values that are harmless there, and what to do instead.
RESERVED_PARAMETERS: tuple[tuple[str, tuple[Any, ...], str], ...] = (
    ("MinCount", (), "use `nodes`"),
    ("MaxCount", (), "use `nodes`"),
    ("ClientToken", (), _OURS),
    ("UserData", (), "it installs the login key; use `host_setup`"),
    ("TagSpecifications", (), "use `tags`"),
    ("InstanceInitiatedShutdownBehavior", (), "autostop depends on it; use `autostop.down`"),
    ("DryRun", (), "use `--check`"),
    ("InstanceType", (), "use `instance_type`"),
    ("ImageId", (), "use `image`"),
    ("SubnetId", (), "use `aws.subnets`"),
    ("NetworkInterfaces.SubnetId", (), "use `aws.subnets`"),
    ("SecurityGroupIds", (), "use `aws.security_groups`"),
    ("SecurityGroups", (), "use `aws.security_groups`"),
    ("Placement.AvailabilityZone", (), "use `zones`"),
    ("Placement.AvailabilityZoneId", (), "use `zones`"),
    ("DisableApiTermination", (False,), "`down` could not delete the instances"),
    ("DisableApiStop", (False,), "`stop` could not stop the instances"),
    ("InstanceMarketOptions.MarketType", ("capacity-block",), "use `spot`"),
    ("InstanceMarketOptions.SpotOptions.SpotInstanceType", ("one-time",), _ONE_TIME),
    ("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", ("terminate",), _ONE_TIME),
)


def _values_at(value: Any, steps: list[str], place: Place) -> Iterator[tuple[Any, Place]]:
    if not steps:
        yield value, place
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values_at(item, steps, place.child(value, index))
    elif isinstance(value, dict) and value.get(steps[0]) is not None:
        yield from _values_at(value[steps[0]], steps[1:], place.child(value, steps[0]))


class RunInstances(Shape):
    """Parameters that go to EC2 as they are."""

    kind = "mapping"

    def read(self, value: Any, place: Place) -> dict[str, Any]:
        value = from_text(value) or {}
        if not isinstance(value, dict):
            raise Invalid(f"takes a mapping of RunInstances parameters, not {describe(value)}")
        for path, harmless, instead in RESERVED_PARAMETERS:
            for found, at in _values_at(value, path.split("."), place):
                if to_python(found) not in harmless:
                    at.fail(f"cannot be set here; {instead}")
        return dict(to_python(value))

    def dump(self, value: Any) -> Any:
        return value

    def schema(self) -> Schema:
        never = [path for path, harmless, _instead in RESERVED_PARAMETERS if not harmless and "." not in path]
        return {"type": "object", "properties": dict.fromkeys(never, False)}


def switch_off(built: Any, written: Any) -> Leaf:
    """A word that turns a whole section off, also over a weaker layer."""
    return Leaf("`off`", lambda _text, _place: built, {"enum": [False, "off", "no"]}, write=lambda _value: written)


def says_off(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in ("off", "false", "no", "none", "never")
