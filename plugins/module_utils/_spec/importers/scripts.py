"""Other tools' commands as scripts of ours."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from ..syntax.compound import Script
from ..syntax.report import Sourced
from .section import checked, each

# Both tools run commands in a login shell, where `conda init` has defined `conda activate`. Ours read no start files.
CONDA_PREAMBLE = (
    'for _conda in "$(conda info --base 2>/dev/null)" ~/miniconda3 ~/anaconda3 ~/miniforge3 /opt/conda; do\n'
    '  if [ -f "$_conda/etc/profile.d/conda.sh" ]; then . "$_conda/etc/profile.d/conda.sh"; break; fi\n'
    "done\n"
)


def read_script(item: Sourced | None) -> str | None:
    """Returns a script, and warns of what in it works differently here."""
    text: str | None = checked(item, Script())
    if not item or not text:
        return None
    if re.search(r">>\s*\S*\.(bashrc|bash_profile|profile)\b", text):
        item.origin.warn("edits a shell start file, which Ray and jobs do not read here; set `env` or `python` instead")
    if re.search(r"\bconda\s+(activate|create|install|env)\b", text):
        item.origin.warn("uses conda, which we do not install; it is loaded if the image or an earlier step has it")
        return CONDA_PREAMBLE + text
    return text


def read_commands(item: Sourced | None) -> list[str]:
    return [text for command in each(item) if (text := read_script(command))]


def in_separate_shells(commands: Sequence[str]) -> str | None:
    """Joins commands into one script that runs them as Ray does: each in a new shell, until one fails."""
    lines = [f"bash -c {shlex.quote(command.strip())} || exit" for command in commands]
    return "\n".join([*lines, ""]) if lines else None
