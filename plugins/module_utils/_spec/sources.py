"""One file or mapping, in our format or another tool's, as a layer of the spec."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any

from .errors import SpecError
from .layers import Layer, read_layer
from .loader import Document, Unreadable, load_file, load_text
from .report import Place, nearest, shorten
from .shapes import describe


@dataclass(frozen=True)
class Source:
    layer: Layer
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


def read_file(path: str, place: Place, stronger: Layer) -> Source:
    """`stronger` is what overrides this file. Raises SpecError when there is nothing to go on with."""
    try:
        document = load_file(path)
    except OSError as error:
        raise SpecError(*place.report.problems, f"muster_file: {_why_unreadable(path, error)}") from None
    except Unreadable as error:
        raise SpecError(*place.report.problems, f"{replace(place, line=error.line)}: {error}") from None
    if document.value is None:
        raise SpecError(*place.report.problems, f"{place}: is empty; it needs at least a line such as `name: train`")
    return _read(document, place, stronger, os.path.splitext(os.path.basename(path))[0])


def read_mapping_or_text(value: Any, place: Place, stronger: Layer) -> Source:
    try:
        document = load_text(value) if isinstance(value, str) else Document(value)
    except Unreadable as error:
        raise SpecError(*place.report.problems, f"{replace(place, line=error.line)}: {error}") from None
    return _read(document, place, stronger, None)


def _why_unreadable(path: str, error: OSError) -> str:
    reason = f"cannot read {path}: {error.strerror}"
    if not isinstance(error, FileNotFoundError):
        return reason
    folder, name = os.path.split(path)
    near = nearest(name, os.listdir(folder), 0.8) if os.access(folder, os.R_OK) else None
    return f"{reason}; " + (f"did you mean {near}?" if near else "a relative path starts where the command was run")


def _read(document: Document, place: Place, stronger: Layer, file_stem: str | None) -> Source:
    tree = {} if document.value is None else document.value
    if not isinstance(tree, dict):
        reason = f"must be a mapping of keys, such as `name: train`, but is {describe(tree)}"
        raise SpecError(*place.report.problems, f"{place}: {reason}")
    for repeat in document.repeats:
        at = replace(place, line=repeat.line, key=shorten(repeat.key), path=tuple(repeat.key.split(".")))
        at.fail(f"is repeated, on lines {repeat.first_line} and {repeat.line}; keep one")
    return Source(read_layer(tree, place))
