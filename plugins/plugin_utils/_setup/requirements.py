"""A requirements file with the files that it names folded in, since a node has none of them."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._base.errors import MusterError

_INCLUDE = re.compile(r"(?:-(?P<short>[rc])\s*|--(?P<long>requirement|constraint)[=\s]\s*)(?P<name>.+)")


@dataclass
class Requirements:
    """Lines for pip."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)

    def add_file(self, path: Path, as_constraints: bool = False, within: tuple[Path, ...] = ()) -> None:
        """Adds a file's lines, and those of the files that it includes. Raises MusterError if one cannot be read."""
        if path.resolve() in within:
            raise MusterError(f"{path} includes itself. Remove the line that does so from {within[-1]}.")
        for line in _lines(path):
            include = _INCLUDE.fullmatch(line)
            if include and "://" not in include["name"]:
                constrains = as_constraints or (include["short"] or include["long"]).startswith("c")
                self.add_file(path.parent / include["name"].strip("\"'"), constrains, (*within, path.resolve()))
            else:
                (self.constraints if as_constraints else self.requirements).append(line)


def _lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
        # PowerShell's `pip freeze >` writes UTF-16.
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise MusterError(f"Cannot read the requirements file {path}: {error}") from error
    joined = re.sub(r"\\\r?\n", " ", re.sub(r"(^|[ \t])#.*", "", text, flags=re.MULTILINE))
    return [line.strip() for line in joined.splitlines() if line.strip()]
