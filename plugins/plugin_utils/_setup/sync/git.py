"""A workdir from git. It is checked out here, so every node gets one commit and needs neither git nor credentials."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ....module_utils._base.context import NOT_FOUND, Completed, Context
from ....module_utils._base.errors import MusterError
from ....module_utils._base.waiting import waiting_for
from ..once import exclusively, key_of

GIT_TIMEOUT = 1800


def check_out(url: str, ref: str | None, context: Context) -> Path:
    """Returns a folder with `ref` checked out: a branch, a tag, a commit, or None for the default branch.

    Raises MusterError if git cannot fetch it.
    """
    folder = context.state_dir / "checkouts" / key_of([url, ref])
    shown = _without_credentials(url)
    with waiting_for(f"git to fetch {shown}", context), exclusively(folder.with_suffix(".lock")):
        try:
            commit = _update(_Git(folder, context), url, ref or "HEAD")
        except MusterError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise MusterError(
                f"Cannot check out {ref or 'the default branch'} of {shown}: {_without_credentials(str(error))}\n"
                "Check workdir.url and workdir.ref, and that `git clone` works here without a prompt."
            ) from None
    context.progress(f"workdir: {shown} at {commit[:12]}")
    return folder


def run_git(folder: Path | str, arguments: Sequence[str], context: Context) -> Completed:
    """Runs git in a folder, with no prompt and with its messages in English."""
    # Under a git hook, these would point at another repository.
    unset = ["-u", "GIT_DIR", "-u", "GIT_WORK_TREE", "-u", "GIT_INDEX_FILE"]
    argv = ["env", *unset, "GIT_TERMINAL_PROMPT=0", "LANGUAGE=en", "git", "-C", str(folder), *arguments]
    return context.run(argv, timeout=GIT_TIMEOUT)


class _Git:
    def __init__(self, folder: Path, context: Context) -> None:
        self.folder = folder
        self.context = context

    def __call__(self, *arguments: str) -> str:
        done = run_git(self.folder, arguments, self.context)
        if done.returncode:
            raise MusterError("git is not installed" if done.returncode == NOT_FOUND else done.error_text)
        return done.stdout.decode().strip()


def _update(git: _Git, url: str, ref: str) -> str:
    if not (git.folder / ".git" / "FETCH_HEAD").exists():
        shutil.rmtree(git.folder, ignore_errors=True)
        git.folder.mkdir(parents=True)
        git("init", "--quiet")
        git("remote", "add", "--", "origin", url)
    commit = _fetch(git, ref)
    git("checkout", "--quiet", "--force", "--detach", commit)
    if (git.folder / ".gitmodules").exists():
        git("submodule", "--quiet", "update", "--init", "--recursive", "--force")
    git("clean", "-ffdxq")
    return commit


def _fetch(git: _Git, ref: str) -> str:
    try:
        git("fetch", "--quiet", "--depth=1", "--", "origin", ref)
        return git("rev-parse", "FETCH_HEAD^{commit}")
    except MusterError:
        if not re.fullmatch(r"[0-9a-f]{4,64}", ref):
            raise
    # Servers do not give a commit by a short name, and some not by its full one.
    git("fetch", "--quiet", "--tags", "--depth=2147483647", "origin")
    return git("rev-parse", "--verify", f"{ref}^{{commit}}")


def _without_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/@\s]+@", r"\1", text)
