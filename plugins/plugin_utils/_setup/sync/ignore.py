"""Ignore patterns, with the meaning that git gives them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_TOKEN = re.compile(r"\\.|\*+|\?|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|.", re.DOTALL)
_CLASS_PART = re.compile(r"\[:[a-z]+:\]|\\?.", re.DOTALL)
_NAMED_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


@dataclass(frozen=True)
class Rule:
    """One line of an ignore file, as a regular expression."""

    expression: str
    whole_path: bool  # it matches a path from the top, and not a name at any depth
    keeps: bool  # the line starts with `!`
    folders_only: bool
    origin: str  # the file or key that it came from, for messages
    # Matches the folders on the way to what a whole path names.
    way: str = "(?!)"


class Rules:
    """Later rules win. Paths are relative to the top of the tree, with no slash at either end."""

    def __init__(self, rules: Iterable[Rule] = (), ignore_case: bool = False) -> None:
        self._rules, self._ignore_case = tuple(rules), ignore_case
        self._newest_first = [(rule, self._either([rule.expression])) for rule in reversed(self._rules)]
        # Most paths match nothing, and two expressions tell that sooner than a hundred.
        self._any_name = self._either(rule.expression for rule in self._rules if not rule.whole_path)
        self._any_path = self._either(rule.expression for rule in self._rules if rule.whole_path)
        self._way_to_kept = self._either(rule.way for rule in self._rules if rule.keeps)

    def extended(self, rules: Iterable[Rule]) -> Rules:
        return Rules((*self._rules, *rules), self._ignore_case)

    def without(self, unwanted: Rule) -> Rules:
        return Rules((rule for rule in self._rules if rule is not unwanted), self._ignore_case)

    def match(self, path: str, is_folder: bool) -> Rule | None:
        """Returns the rule that decides on this path, if any does."""
        name = path.rpartition("/")[2]
        if not self._any_name.fullmatch(name) and not self._any_path.fullmatch(path):
            return None
        for rule, pattern in self._newest_first:
            if (is_folder or not rule.folders_only) and pattern.fullmatch(path if rule.whole_path else name):
                return rule
        return None

    def keeps_something_in(self, folder: str) -> bool:
        """Whether a `!` rule names a path inside the folder."""
        return bool(self._way_to_kept.fullmatch(folder))

    def _either(self, expressions: Iterable[str]) -> re.Pattern[str]:
        flags = re.DOTALL | (re.IGNORECASE if self._ignore_case else 0)
        return re.compile("|".join(f"(?:{expression})" for expression in expressions) or "(?!)", flags)


def read_rules(file: str, origin: str, folder: str = "") -> list[Rule]:
    """Returns the rules of an ignore file, or none if it does not exist."""
    if not os.path.isfile(file):
        return []
    text = Path(file).read_text(encoding="utf-8-sig", errors="surrogateescape")
    return parse_rules(text.split("\n"), origin, folder)


def parse_rules(lines: Iterable[str], origin: str, folder: str = "") -> list[Rule]:
    """Returns the rules in these lines. `folder` is where their file lies: empty, or ending in a slash."""
    return [rule for line in lines if (rule := _parse_line(line, origin, folder))]


def _parse_line(line: str, origin: str, folder: str) -> Rule | None:
    line = re.sub(r"(?<!\\) +$", "", line)
    if line.startswith("#"):
        return None
    keeps, folders_only = line.startswith("!"), line.endswith("/")
    pattern = line.removeprefix("!").removesuffix("/")
    if not pattern:
        return None
    whole_path = "/" in pattern
    expression = re.escape(folder) + _translate_path(pattern.removeprefix("/")) if whole_path else _translate(pattern)
    try:
        re.compile(expression)
    except re.error:
        return None  # Such as [z-a], which matches nothing for git either.
    way = _translate_way(pattern.removeprefix("/"), folder) if whole_path and keeps else "(?!)"
    return Rule(expression, whole_path, keeps, folders_only, origin, way)


def _translate_way(pattern: str, folder: str) -> str:
    parts = pattern.split("/")
    ends = range(1, len(parts) + (parts[-1] == "**"))
    return "|".join(re.escape(folder) + _translate_path("/".join(parts[:end])) for end in ends) or "(?!)"


def _translate_path(pattern: str) -> str:
    *folders, last = pattern.split("/")
    start = "".join("(?:[^/]+/)*" if part == "**" else _translate(part) + "/" for part in folders)
    return start + (".+" if last == "**" else _translate(last))


def _translate(name: str) -> str:
    return "".join(_translate_token(token) for token in _TOKEN.findall(name))


def _translate_token(token: str) -> str:
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token in ("[", "\\"):
        return "(?!)"  # Left open, so the pattern matches nothing.
    if not token.startswith("["):
        return re.escape(token[-1])
    negated = token[1] in "!^"
    parts = _CLASS_PART.findall(token[1 + negated : -1])
    body = "".join(_NAMED_CLASSES.get(part) or ("-" if part == "-" else re.escape(part[-1])) for part in parts)
    return f"(?!/)[{'^' if negated else ''}{body}]" if body else "(?!)"
