"""Asks git for the ignore rules that hold in a folder: those of the user, the repository and the folders above."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ....module_utils._base.context import NOT_FOUND, Completed, Context
from ....module_utils._base.errors import MusterError
from .git import run_git
from .ignore import Rule, Rules, read_rules

GITIGNORE = ".gitignore"


@dataclass(frozen=True)
class GitRules:
    """One repository's rules, for the part of a scanned tree that lies in it."""

    rules: Rules
    # One folder by its path in the scanned tree, and by its path in the repository. Each is empty or ends in a slash.
    in_tree: str = ""
    in_repository: str = ""

    def match(self, path: str, is_folder: bool) -> Rule | None:
        return self.rules.match(self._translated(path), is_folder)

    def with_file(self, file: str, prefix: str) -> GitRules:
        """Returns these rules and those of the .gitignore in the tree's folder `prefix`."""
        return replace(self, rules=self.rules.extended(read_rules(file, prefix + GITIGNORE, self._translated(prefix))))

    def _translated(self, path: str) -> str:
        return self.in_repository + path[len(self.in_tree) :]


def rules_in(folder: str, in_tree: str, context: Context) -> GitRules | None:
    """Returns the rules that hold in a folder, but for its own .gitignore; None outside a repository.

    Raises MusterError if the folder is in a repository and git is missing or fails.
    """
    here = Path(folder)
    nearest = next((parent for parent in (here, *here.parents) if os.path.lexists(parent / ".git")), None)
    if nearest is None:
        return None
    top, rules = _ask_git(nearest, context)
    parts = here.relative_to(top).parts
    for depth in range(len(parts)):
        file, prefix = top.joinpath(*parts[:depth], GITIGNORE), "".join(f"{part}/" for part in parts[:depth])
        rules = rules.extended(read_rules(str(file), os.path.relpath(file, here), prefix))
        # The user named this folder, so a rule that hides all of it, as `*` in a repository of dotfiles, is not meant.
        while (rule := rules.match(prefix + parts[depth], True)) and not rule.keeps:
            rules = rules.without(rule)
    return GitRules(rules, in_tree, "".join(f"{part}/" for part in parts))


def _ask_git(folder: Path, context: Context) -> tuple[Path, Rules]:
    """The top of the repository, and the rules that are in no .gitignore."""
    found = run_git(folder, ["rev-parse", "--git-path", "info/exclude", "--show-cdup"], context)
    # What is left of a repository, as in a copy of a submodule, has no rules but the user's and its own files.
    is_remnant = "not a git repository" in found.error_text
    exclude, __, up = ("", "", "") if is_remnant else _answer(found, folder).partition("\n")
    top = Path(os.path.normpath(folder / up))

    def setting(name: str, kind: str, default: str) -> str:
        arguments = ["config", f"--type={kind}", f"--default={default}", "--get", name]
        return _answer(run_git(folder.anchor if is_remnant else top, arguments, context), folder)

    usual = os.path.join(context.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    rules = read_rules(str(top / setting("core.excludesFile", "path", usual)), "git's core.excludesFile")
    rules += read_rules(str(folder / exclude), ".git/info/exclude")
    return top, Rules(rules, ignore_case=setting("core.ignoreCase", "bool", "false") == "true")


def _answer(done: Completed, folder: Path) -> str:
    if done.returncode:
        cause = "git is not installed. Install it" if done.returncode == NOT_FOUND else f"{done.error_text}\nMend that"
        raise MusterError(
            f"{folder} is a git repository, and only git knows which of its files must not be sent: {cause}, "
            "and run the command again."
        )
    return os.fsdecode(done.stdout).removesuffix("\n")
