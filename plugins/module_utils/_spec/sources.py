"""One file or mapping, in our format or another tool's, as a layer of the spec."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any

from .errors import SpecError
from .importers.detect import detect
from .importers.ray import convert_ray
from .importers.section import Section, Setting
from .importers.skypilot import convert_skypilot
from .layers import Layer, read_layer
from .loader import Document, Unreadable, load_file, load_text
from .report import Place, nearest, shorten
from .shapes import describe


@dataclass(frozen=True)
class Source:
    layer: Layer
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


def read_file(path: str, place: Place, setting: Setting) -> Source:
    """Raises SpecError when there is nothing to go on with."""
    try:
        document = load_file(path)
    except OSError as error:
        raise SpecError(*place.report.problems, f"muster_file: {_why_unreadable(path, error)}") from None
    except Unreadable as error:
        raise SpecError(*place.report.problems, f"{replace(place, line=error.line)}: {error}") from None
    if document.value is None:
        raise SpecError(*place.report.problems, f"{place}: is empty; it needs at least a line such as `name: train`")
    return _read(document, place, replace(setting, file_stem=os.path.basename(path).partition(".")[0]))


def read_mapping_or_text(value: Any, place: Place, setting: Setting) -> Source:
    try:
        document = load_text(value) if isinstance(value, str) else Document(value)
    except Unreadable as error:
        raise SpecError(*place.report.problems, f"{replace(place, line=error.line)}: {error}") from None
    return _read(document, place, setting)


def _why_unreadable(path: str, error: OSError) -> str:
    reason = f"cannot read {path}: {error.strerror}"
    if not isinstance(error, FileNotFoundError):
        return reason
    folder, name = os.path.split(path)
    near = nearest(name, os.listdir(folder), 0.8) if os.access(folder, os.R_OK) else None
    return f"{reason}; " + (f"did you mean {near}?" if near else "a relative path starts where the command was run")


def _read(document: Document, place: Place, setting: Setting) -> Source:
    tree = {} if document.value is None else document.value
    if not isinstance(tree, dict):
        reason = f"must be a mapping of keys, such as `name: train`, but is {describe(tree)}"
        raise SpecError(*place.report.problems, f"{place}: {reason}")
    tool = detect(tree)
    for repeat in document.repeats:
        at = replace(place, line=repeat.line, key=shorten(repeat.key), path=tuple(repeat.key.split(".")))
        lines = f"is repeated, on lines {repeat.first_line} and {repeat.line}"
        if tool:
            at.warn(f"{lines}; the last one counts")
        else:
            at.fail(f"{lines}; keep one")
    if not tool:
        return Source(read_layer(tree, place))
    converted = (convert_ray if tool == "ray" else convert_skypilot)(Section(tree, place), setting)
    # What an override replaces need not make sense here: that is how a file for another cloud is tried.
    tree = {key: item for key, item in converted.items() if isinstance(setting.stronger.get(key, {}), dict)}
    return Source(_without_empty(read_layer(tree, place)), setting.secrets)


def _without_empty(layer: Layer) -> Layer:
    """A reader leaves empty sections behind, and they must not count as stated."""
    kept = {key: _without_empty(item) if isinstance(item, dict) else item for key, item in layer.items()}
    return {key: item for key, item in kept.items() if item not in ({}, ())}
