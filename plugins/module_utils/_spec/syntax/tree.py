"""Input before it has a meaning: None, text, lists and mappings.

Numbers and booleans stay text until a key asks for one. That is how `3.10`, `007` and `22:22` survive.
"""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Mapping
from typing import Any

from ..errors import Invalid
from ..limits import MAX_DEPTH, MAX_VALUES

TRUE_WORDS = ("true", "yes", "on")
FALSE_WORDS = ("false", "no", "off")


class Bare(str):
    """Text that had no quotes, so it may stand for a number or a boolean."""


class Float(Bare):
    """A number that another parser has already read, so any trailing zero is lost."""


class LinedMapping(dict[str, Any]):
    """A mapping that knows the line of each key."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, int] = {}


class LinedList(list[Any]):
    """A list that knows the line of each item."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[int, int] = {}


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def exact(text: str) -> str:
    """Returns a plain `str`. `str(text)` is not enough, since Ansible's subclasses return themselves."""
    return str.__str__(text)


def from_python(value: object) -> Any:
    """Builds a tree from what Ansible or a caller holds, with none of their subclasses in it. Raises Invalid."""
    remaining = MAX_VALUES

    def convert(item: object, depth: int) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0:
            raise Invalid(f"has more than the limit of {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise Invalid(f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(item, Mapping):
            return {"~" if key is None else exact(_scalar(key)): convert(item[key], depth + 1) for key in item}
        if isinstance(item, (list, tuple)):
            return [convert(element, depth + 1) for element in item]
        return None if item is None else _scalar(item)

    return convert(value, 0)


def _scalar(value: object) -> str:
    if isinstance(value, str):
        return exact(value)
    if isinstance(value, bool):
        return Bare("true" if value else "false")
    if isinstance(value, int):
        return Bare(int.__repr__(value))
    if isinstance(value, float):
        return Float(float.__repr__(value))
    # Vault values are not `str`, and decrypt when asked for their text.
    is_vaulted = type(value).__name__ in ("AnsibleVaultEncryptedUnicode", "EncryptedString")
    if is_vaulted or isinstance(value, (datetime.date, os.PathLike)):
        return exact(str(value))
    raise Invalid(f"holds a value of type {type(value).__name__}; use text, numbers, lists and mappings")


def to_python(value: Any) -> Any:
    """Converts a tree to JSON data, for the parts of a spec that go to another program as they are."""
    if isinstance(value, dict):
        return {exact(key): to_python(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [to_python(item) for item in value if item is not None]
    if isinstance(value, Bare):
        if value.lower() in TRUE_WORDS + FALSE_WORDS:
            return value.lower() in TRUE_WORDS
        if re.fullmatch(r"-?(0|[1-9][0-9]{0,30})", value):
            return int(value)
        if re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]+|(\.[0-9]+)?e[-+][0-9]{1,2})", value):
            return float(value)
    return exact(value)
