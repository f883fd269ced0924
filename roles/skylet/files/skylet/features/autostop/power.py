"""Running the command that the provider gave this node for ending itself."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...base.errors import SkyletError
from ...base.layout import Layout, write_file
from ...host import boot
from ...host.system import SYSTEM_PATH
from ...protocol.autostop import PowerOffSettings

COMMAND_SECONDS = 900


def folder(layout: Layout) -> Path:
    """Returns the folder of the provider's private files, in which its command starts."""
    return layout.root / "power-off"


def store_files(target: Path, files: Mapping[str, str]) -> bool:
    """Leaves exactly these files there, since an earlier one may hold a key. Says whether that is a change."""
    changed = files_differ(target, files)
    for path in _stale(target, files):
        path.unlink()
    if files:
        target.mkdir(mode=0o700, exist_ok=True)
    for name, text in files.items():
        write_file(target / name, text)
    return changed


def files_differ(target: Path, files: Mapping[str, str]) -> bool:
    """Says whether storing them is a change. A file named *.renewed differs at every arming, and does not count."""
    lasting = {target / name: text for name, text in files.items() if not name.endswith(".renewed")}
    edited = any(not path.is_file() or path.read_bytes() != text.encode() for path, text in lasting.items())
    return edited or any(path.suffix != ".pyc" for path in _stale(target, files))


def _stale(target: Path, files: Mapping[str, str]) -> list[Path]:
    wanted = {target / name for name in files}
    return [path for path in target.rglob("*") if path.is_file() and path not in wanted]


def check(layout: Layout, power_off: PowerOffSettings, down: bool, with_trial: bool = True) -> None:
    """Raises SkyletError if the commands that would be needed are missing, forbidden, or fail the provider's own
    check. That is the trial, which writes files.
    """
    # A node that is to delete itself stops when it cannot.
    for deletes in (True, False) if down and power_off["terminate"] != power_off["stop"] else (down,):
        _check_command(_argv(power_off, deletes), _sudo(power_off, deletes))
    if with_trial and power_off.get("check"):
        import tempfile

        with tempfile.TemporaryDirectory(dir=layout.root) as trial:
            store_files(Path(trial), power_off.get("files", {}))
            if failure := _failure(power_off["check"], trial, 90):
                raise SkyletError(f"autostop cannot work from this node: {failure}")


def power_off(layout: Layout, command: PowerOffSettings, down: bool) -> None:
    """Runs the command that stops the node, or with `down` deletes it. Raises SkyletError if it fails."""
    argv = [*_sudo(command, down), *_argv(command, down)]
    failure = _failure(argv, folder(layout) if folder(layout).is_dir() else "/", COMMAND_SECONDS)
    if failure:
        raise SkyletError(f"`{' '.join(argv)}` failed: {failure}")


def _check_command(argv: Sequence[str], sudo: Sequence[str]) -> None:
    if not os.path.isabs(argv[0]):
        raise SkyletError(f"autostop cannot work: this host has no `{argv[0]}`. Use another image, or turn it off.")
    if sudo and _failure([*sudo, "-l", *argv], "/", 60):
        raise SkyletError(
            f"autostop cannot work: the login user may not run `sudo {argv[0]}` without a password. "
            "Allow that, or turn autostop off."
        )


def _sudo(command: PowerOffSettings, down: bool) -> list[str]:
    return boot.sudo() if command["as_root"] and not (down and command.get("terminate_as_user")) else []


def _argv(command: PowerOffSettings, down: bool) -> list[str]:
    program, *arguments = command["terminate" if down else "stop"]
    if program == "python3":
        return [sys.executable, *arguments]  # The one on PATH may be older than 3.9.
    # Neither cron nor a plain user's login has sbin on its PATH.
    return [shutil.which(program, path=f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}") or program, *arguments]


def _failure(argv: Sequence[str], cwd: Path | str, timeout: float) -> str | None:
    try:
        done = subprocess.run(argv, cwd=cwd, input=b"", capture_output=True, timeout=timeout, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = done.stderr.decode(errors="replace").strip()[-500:]
    return (said or f"exit status {done.returncode}") if done.returncode else None
