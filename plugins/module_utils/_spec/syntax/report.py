"""Where each value came from, and the problems found so far."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import SpecError
from ..limits import MAX_PROBLEMS_SHOWN


@dataclass
class Report:
    """Collects the problems and warnings of one reading, so that all are shown at once."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # By path in the spec: where the strongest layer set it, and whether its value was refused.
    places: dict[tuple[str, ...], Place] = field(default_factory=dict)
    refused: set[tuple[str, ...]] = field(default_factory=set)

    def copy(self) -> Report:
        copy = Report(list(self.problems), list(self.warnings), refused=set(self.refused))
        copy.places = {path: replace(place, report=copy) for path, place in self.places.items()}
        return copy

    def at(self, *path: str) -> Place:
        """The place of a key of the spec, or of the nearest key above it that was given."""
        for length in range(len(path), -1, -1):
            if found := self.places.get(path[:length]):
                return replace(found, key=".".join(filter(None, (found.key, *path[length:]))), path=path)
        return Place(self, key=".".join(path), path=path)

    def raise_problems(self) -> None:
        """Raises SpecError if any problem was reported."""
        if self.problems:
            raise SpecError(*dict.fromkeys(self.problems))


@dataclass(frozen=True)
class Place:
    """Where a value was written, for messages and for relative paths."""

    report: Report = field(repr=False)
    source: str = ""  # a file or a variable
    base_dir: str = "/"  # where its relative paths start
    line: int | None = None
    key: str = ""  # as the user wrote it, perhaps in another tool's format
    path: tuple[str, ...] = ()  # in our spec

    def __str__(self) -> str:
        source = f"{self.source}:{self.line}" if self.source and self.line else self.source
        return ": ".join(filter(None, (source, self.key))) or "the spec"

    def child(self, container: Any, key: str | int) -> Place:
        """Returns the place of one key or item of the container at this place."""
        line = getattr(container, "lines", {}).get(key, self.line)
        step = f"[{key}]" if isinstance(key, int) else f".{shorten(key)}" if self.key else shorten(key)
        return replace(self, line=line, key=self.key + step, path=(*self.path, str(key)))

    def fail(self, reason: str) -> None:
        """Reports a problem with the value here. It does not raise."""
        self.report.problems.append(f"{self}: {reason}")
        self.report.refused.add(self.path)

    def warn(self, reason: str) -> None:
        self.report.warnings.append(f"{self}: {reason}")

    def fail_unknown(self, name: str, known: Iterable[str], hint: str | None = None) -> None:
        """Reports an unknown key, with the hint, or else the nearest known key, or else all of them."""
        known = list(known)
        # Looking for near misses is slow, and beyond this point nobody sees them.
        if hint is None and len(self.report.problems) < MAX_PROBLEMS_SHOWN and (near := nearest(name, known)):
            hint = f"did you mean `{near}`?"
        self.fail("unknown key; " + (hint or f"the keys here are {', '.join(known)}"))


@dataclass(frozen=True)
class Sourced:
    """A value together with the place where the user wrote it, such as a key of another tool's file."""

    value: Any
    origin: Place


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the known word that `word` is probably a misspelling of, if any."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:100].lower().replace("-", "_"), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def shorten(text: str, limit: int = 80) -> str:
    """Returns the text as one printable line of at most `limit` characters."""
    cut = text if len(text) <= limit else text[: limit - 3] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in cut)


def quote(text: str) -> str:
    return f"`{shorten(text)}`"
