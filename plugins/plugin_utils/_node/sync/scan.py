"""Turns a local file or folder into a manifest: what a node should hold, path by path.

A path's signature is `d` for a folder, `l:TARGET` for a link and `f:MODE:SIZE:SHA256` for a file.
The empty path is the source itself.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....module_utils._base.errors import MusterError
from .hashes import HashCache
from .ignore import Rules, parse_rules

OWN_IGNORE_FILE = ".musterignore"


@dataclass(frozen=True)
class Selection:
    source: str
    # The names of ignore files, of which the first that exists at the top is used; the last otherwise.
    ignore_files: Sequence[str] = ()
    exclude: Sequence[str] = ()
    follow_links: bool = False
    # Paths in this tree that another mount supplies.
    supplied: Sequence[str] = ()


@dataclass
class Scan:
    manifest: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    outside_links: list[str] = field(default_factory=list)


def scan(selection: Selection, state_dir: Path) -> Scan:
    try:
        return _Scanner(selection, state_dir).run()
    except OSError as error:
        raise MusterError(
            f"Cannot read {error.filename or selection.source}: {error.strerror}. "
            "Make it readable, or leave it out with `exclude`."
        ) from error


class _Scanner:
    def __init__(self, selection: Selection, state_dir: Path) -> None:
        self._selection = selection
        self._top = os.path.realpath(selection.source)
        self._state_dir = os.path.realpath(state_dir)
        self._hashes = HashCache(state_dir, self._top)
        present = (name for name in selection.ignore_files if os.path.isfile(os.path.join(self._top, name)))
        self._ignore_file = next(present, selection.ignore_files[-1] if selection.ignore_files else None)
        self._excluded = Rules(parse_rules(selection.exclude, "exclude"))
        self._result = Scan()

    def run(self) -> Scan:
        self._add("", self._top, os.stat(self._top), self._first_rules(), ())
        if not self._result.manifest:
            raise MusterError(f"{self._selection.source} is neither a file nor a folder, so it cannot be copied.")
        self._hashes.save()
        return self._result

    def _first_rules(self) -> Rules:
        if not self._ignore_file:
            return Rules()
        rules = parse_rules([".git"], "default")
        if self._ignore_file == ".gitignore":
            # `!*/` in a .gitignore does not ask for git's own folder.
            self._excluded = Rules(rules + parse_rules(self._selection.exclude, "exclude"))
            rules += parse_rules(_lines(os.path.join(self._top, ".git/info/exclude")), ".git/info/exclude")
        return Rules(rules)

    def _add(self, path: str, real: str, status: os.stat_result, rules: Rules, parents: tuple[str, ...]) -> None:
        if stat.S_ISREG(status.st_mode):
            content = self._hashes.hash_of(real, status)
            self._result.manifest[path] = f"f:{status.st_mode & 0o777:o}:{status.st_size}:{content}"
        elif stat.S_ISLNK(status.st_mode):
            self._add_link(path, real, rules, parents)
        elif not stat.S_ISDIR(status.st_mode):
            self._leave_out(path, "not a file")
        elif real == self._state_dir:
            self._leave_out(path + "/", "muster's state")
        else:
            self._add_folder(path, real, rules, (*parents, real))

    def _add_folder(self, path: str, real: str, rules: Rules, parents: tuple[str, ...]) -> None:
        self._result.manifest[path] = "d"
        prefix = path + "/" if path else ""
        with os.scandir(real) as listing:
            entries = {entry.name: entry for entry in listing}
        if self._ignore_file and self._ignore_file in entries:
            lines = _lines(entries[self._ignore_file].path)
            rules = rules.extended(parse_rules(lines, prefix + self._ignore_file, prefix))
        for name in sorted(entries):
            entry, child = entries[name], prefix + name
            is_folder = entry.is_dir(follow_symlinks=False) or (
                self._selection.follow_links and entry.is_symlink() and os.path.isdir(entry.path)
            )
            if child in self._selection.supplied:
                continue
            if reason := self._excluded.excluded_by(child, is_folder) or rules.excluded_by(child, is_folder):
                self._leave_out(child + "/" * is_folder, reason)
                continue
            try:
                self._add(child, entry.path, entry.stat(follow_symlinks=False), rules, parents)
            except FileNotFoundError:
                continue  # Removed since the listing, as editors' temporary files are.

    def _add_link(self, path: str, real: str, rules: Rules, parents: tuple[str, ...]) -> None:
        text, resolved = os.readlink(real), os.path.realpath(real)
        if _within(self._top, resolved):
            self._result.manifest[path] = "l:" + self._portable_text(path, text, resolved)
        elif not self._selection.follow_links or not os.path.exists(resolved):
            self._result.manifest[path] = "l:" + text
            self._result.outside_links.append(f"{path} -> {text}")
        elif any(_within(resolved, parent) for parent in parents):
            self._leave_out(path, "link to a folder above it")
        else:
            self._add(path, resolved, os.stat(resolved), rules, parents)

    def _portable_text(self, path: str, text: str, resolved: str) -> str:
        """A link to another place in the tree must not depend on where the tree lies."""
        folder = os.path.dirname(path)
        if not os.path.isabs(text) and os.path.normpath(os.path.join(folder, text)).split("/")[0] != "..":
            return text
        return os.path.relpath(resolved, os.path.join(self._top, folder))

    def _leave_out(self, path: str, reason: str) -> None:
        self._result.left_out.setdefault(reason, []).append(path)


def _within(folder: str, path: str) -> bool:
    return os.path.commonpath([folder, path]) == folder


def _lines(file: str) -> list[str]:
    if not os.path.isfile(file):
        return []
    return Path(file).read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")


def workdir_ignore_files(compat: str | None) -> tuple[str, ...]:
    return (OWN_IGNORE_FILE, *[".skyignore"] * (compat == "skypilot"), ".gitignore")
