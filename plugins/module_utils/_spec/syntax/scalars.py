"""Text, numbers, sizes, durations and paths, in the spellings that people use."""

from __future__ import annotations

import os
import re
import unicodedata

from ..errors import Invalid
from .report import Place, nearest, quote
from .shapes import Leaf
from .tree import FALSE_WORDS, TRUE_WORDS

NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_GIB_IN = {"": 1.0, "m": 1 / 1024, "g": 1.0, "t": 1024.0}
_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = rf"({NUMBER})\s*(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])\s*"
_LONGEST_DURATION = 3650 * 86400


def one_line(text: str, _place: Place | None = None) -> str:
    """Returns the text. Raises Invalid if it has control characters or is in typographic quotes."""
    if re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029]", text):
        raise Invalid("must be one line, with no tabs or control characters")
    if text[:1] in "\u201c\u2018\u201e" and text[-1:] in "\u201d\u2019\u201c" and text:
        raise Invalid("is in typographic quotes, which YAML keeps as text; use straight ones")
    return text


def matching(label: str, pattern: str, expected: str, *, lower: bool = False, echo: bool = True) -> Leaf:
    """Returns the shape of a text that must match a pattern. Without `echo`, messages do not repeat the text."""

    def convert(text: str, _place: Place) -> str:
        if not re.fullmatch(pattern, text := text.lower() if lower else text, re.ASCII):
            raise Invalid(f"{quote(text) if echo else 'this'} is not {expected}")
        return text

    return Leaf(label, convert)


def choice(*words: str) -> Leaf:
    """Returns the shape of one of these words, in any case."""

    def convert(text: str, _place: Place) -> str:
        word = text.lower()
        if word not in words:
            near = nearest(word, words)
            hint = f"; did you mean `{near}`?" if near else ""
            raise Invalid(f"{quote(text)} is not one of {', '.join(words)}{hint}")
        return word

    spellings = [*words, *(word.upper() for word in words)]
    return Leaf(" or ".join(f"`{word}`" for word in words), convert, {"enum": spellings})


def to_boolean(text: str) -> bool | None:
    word = text.strip().lower()
    return True if word in (*TRUE_WORDS, "y", "1") else False if word in (*FALSE_WORDS, "n", "0") else None


def _boolean(text: str, _place: Place) -> bool:
    if (value := to_boolean(text)) is None:
        raise Invalid(f"{quote(text)} is not true or false")
    return value


def int_if_whole(number: float) -> float:
    return int(number) if number == int(number) else number


def to_number(text: str) -> float:
    if not re.fullmatch(NUMBER, text) or float(text) > 1e15:
        raise Invalid(f"{quote(text)} is not a number of zero or more, such as 4 or 0.5")
    return int_if_whole(float(text))


def to_integer(text: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}(\.0*)?", text):
        raise Invalid(f"{quote(text)} is not a whole number")
    value = int(text.partition(".")[0])
    if not least <= value <= most:
        raise Invalid(f"{value} is outside the limits of {least} to {most:,}")
    return value


def integer(least: int, most: int) -> Leaf:
    """Returns the shape of a whole number within limits."""
    schema = {"type": ["integer", "string"], "minimum": least, "maximum": most, "pattern": "^[0-9]*$"}
    return Leaf("whole number", lambda text, _place: to_integer(text, least, most), schema)


def to_gib(text: str) -> float:
    """Reads a size as GiB. GB means the same, as it does in the clouds' own listings. Raises Invalid."""
    match = re.fullmatch(rf"({NUMBER})\s*(?:([mgt])i?b?)?", text.lower())
    if not match or not to_number(match[1]):
        raise Invalid(f"{quote(text)} is not a size above zero, such as 100 (GiB), 100GB or 1TB")
    return int_if_whole(to_number(match[1]) * _GIB_IN[match[2] or ""])


def to_seconds(text: str) -> float:
    """Reads a duration, in which a bare number is minutes. Raises Invalid."""
    lowered = text.lower()
    if re.fullmatch(NUMBER, lowered):
        lowered += "m"
    if len(text) > 100 or not re.fullmatch(f"(?:{_DURATION_PART})+", lowered):
        raise Invalid(f"{quote(text)} is not a duration, such as 90s, 30m, 1h30m or 2d; a bare number is minutes")
    seconds = sum(float(count) * _SECONDS_IN[unit[0]] for count, unit in re.findall(_DURATION_PART, lowered))
    if seconds > _LONGEST_DURATION:
        raise Invalid(f"{quote(text)} is longer than the limit of ten years")
    return int_if_whole(round(seconds, 3))


def _positive_seconds(text: str, _place: Place) -> float:
    if not (seconds := to_seconds(text)):
        raise Invalid("must be longer than zero; leave it out for no limit")
    return seconds


def write_duration(seconds: float) -> str:
    unit = next((unit for unit, size in _SECONDS_IN.items() if seconds and seconds % size == 0), "s")
    return f"{int_if_whole(seconds / _SECONDS_IN[unit])}{unit}"


def to_local_path(text: str, place: Place) -> str:
    """Returns an absolute path. It need not exist, since a stored spec is also read on other machines."""
    expanded = os.path.expanduser(one_line(text))
    path = "/" + os.path.normpath(os.path.join(place.base_dir, expanded)).lstrip("/")
    # An accent has two encodings, and an editor does not always pick the one that is on the disk.
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return path if path.isascii() else next(filter(os.path.lexists, spellings), path)


TEXT = Leaf("text", one_line)
VERBATIM = Leaf("text", lambda text, _place: text, {"type": ["string", "number", "boolean"]}, verbatim=True)
BOOLEAN = Leaf("boolean", _boolean, {"anyOf": [{"type": "boolean"}, {"enum": [*TRUE_WORDS, *FALSE_WORDS]}]})
QUANTITY = Leaf("number", lambda text, _place: to_number(text))
SIZE = Leaf("size", lambda text, _place: to_gib(text))
DURATION = Leaf("duration", lambda text, _place: to_seconds(text), write=write_duration)
TIME_LIMIT = Leaf("duration", _positive_seconds, write=write_duration)
LOCAL_PATH = Leaf("local path", to_local_path)
VARIABLE_NAME = matching("name", r"[A-Za-z_]\w*", "a variable name: letters, digits and `_`, with no digit first")
# People put the secret itself where its name belongs, so this one never repeats what it was given.
SECRET_NAME = matching(
    "name", r"[A-Za-z_]\w*", "the name of an environment variable; give the name, never the value", echo=False
)
