"""Ray's temporary folder: short enough for its sockets, ours alone, and kept from filling the disk."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from ...base.config import Config
from ...base.errors import SkyletError
from ...base.layout import Layout, read_json
from ...host.pruning import is_nearly_full

_LONGEST_SOCKET = "/session_2000-01-01_00-00-00_000000_4194304/sockets/dash_MetricsHead"
LONGEST_FOLDER = 107 - len(_LONGEST_SOCKET)
_DEFAULT_PREFIX = "/tmp/muster-"
_LARGE_LOG = 1 << 20


def folder(layout: Layout, config: Config, stated: str | None) -> str:
    """Returns the folder; inside one that the user states it is one of our own, since we delete what is in it.

    Raises SkyletError if the path is too long for Ray's sockets.
    """
    if stated:
        base, own = stated, f"/{layout.node_id[:6]}"
    else:
        base, own = config.socket_dir or _DEFAULT_PREFIX + layout.node_id, "/ray"
    length, limit = len(os.fsencode(base)), LONGEST_FOLDER - len(own)
    if length > limit:
        raise SkyletError(
            f"Ray's temporary folder {base} has {length} characters, and the limit is {limit}: it holds sockets, "
            "whose paths cannot pass 107. Set ray.temp_dir to a shorter path; a link to this one will do."
        )
    return base + own


def prepare(path: Path) -> None:
    """Makes the folder, and deletes all sessions but the last, whose logs say why it ended."""
    # Ray opens its own folder to everyone, so privacy comes from the one above.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if str(path).startswith(_DEFAULT_PREFIX) and path.parent.lstat().st_uid != os.geteuid():
        raise SkyletError(f"{path.parent} belongs to another user. Delete it, or set ray.temp_dir.")
    path.mkdir(exist_ok=True)
    started_marker(path).unlink(missing_ok=True)
    _prune(path, keep=0 if is_nearly_full(path) else 1)


def started_marker(path: Path) -> Path:
    """Returns the file that `ray start` writes when the node is up."""
    return path / "ray_current_cluster"


def session_name(path: Path) -> str:
    """Returns the name of Ray's session. The head makes it up, and workers take it over when they join."""
    return (path / "session_latest").resolve().name


def free_space(path: Path) -> None:
    """Gives up Ray's logs on a nearly full disk. Ray does not rotate what tasks print, and hangs on a full one."""
    if not is_nearly_full(path):
        return
    _prune(path, keep=0, spare=session_name(path))
    for log in (path / "session_latest" / "logs").rglob("*"):
        with suppress(OSError):
            if log.is_file() and not log.is_symlink() and log.stat().st_size > _LARGE_LOG:
                os.truncate(log, 0)


def remove(layout: Layout, config: Config) -> None:
    """Deletes the folder."""
    used = read_json(layout.ray, {}).get("temp_dir")
    if used:
        shutil.rmtree(used, ignore_errors=True)
    if not config.is_local:
        shutil.rmtree(_DEFAULT_PREFIX + layout.node_id, ignore_errors=True)


def _prune(path: Path, keep: int, spare: str = "") -> None:
    sessions = sorted((found for found in path.glob("session_[0-9]*") if found.name != spare), reverse=True)
    for session in sessions[keep:]:
        shutil.rmtree(session, ignore_errors=True)
