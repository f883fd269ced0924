"""The Docker engine on the host: finding, installing and starting it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from .. import host
from ..errors import SkyletError
from ..layout import Layout
from ..steps import Step
from .container import staging

START_PATIENCE = 120
START_SERVICE = "systemctl start docker 2>/dev/null || service docker start"


def prepare(step: Step) -> list[str]:
    """The command that reaches a running engine."""
    if not host.find_program("docker"):
        host.wait_for_boot(step)
    if not host.find_program("docker"):
        host.install_package(step, "docker.io", "docker")
    docker = [host.find_program("docker") or "docker"]
    first = host.attempt(_ping(docker))
    if first.returncode == 0:
        return docker
    if host.is_local(step.layout) or not host.can_be_root():
        raise SkyletError(
            f"cannot use Docker: {host.complaint(first)}\nStart the engine, and put the login user in the group docker."
        )
    with_sudo = host.as_root(docker, "use Docker")
    start(with_sudo, step.say)
    return with_sudo if host.attempt(_ping(docker)).returncode else docker


def start(docker: list[str], say: Callable[[str], None], may_ask: bool = True) -> None:
    """The request may fail only because the engine is starting already, so its answer is what counts."""
    if host.attempt(_ping(docker)).returncode == 0:
        return
    asked = host.attempt(host.as_root(["sh", "-c", START_SERVICE], "start Docker")) if may_ask else None
    try:
        host.wait_until(lambda: not host.attempt(_ping(docker)).returncode, "the Docker engine", say, START_PATIENCE)
    except SkyletError:
        cause = host.complaint(asked if asked and asked.returncode else host.attempt(_ping(docker)))
        raise SkyletError(f"the Docker engine did not start in {START_PATIENCE} s: {cause}") from None


def _ping(docker: list[str]) -> list[str]:
    return [*docker, "version", "--format", "{{.Server.Version}}"]


def let_mounts_through(layout: Layout) -> bool:
    """Whether a bucket that is mounted later in the staging folder will appear in a running container."""
    folder = str(staging(layout).resolve())
    if _is_shared(folder) or host.is_local(layout) or not host.can_be_root():
        return _is_shared(folder)
    # systemd shares every mount. Without it, this folder becomes a shared mount of its own until the next boot.
    host.attempt(host.as_root(["mount", "--rbind", "--make-rshared", folder, folder], "share mounts"))
    return _is_shared(folder)


def stop_letting_mounts_through(layout: Layout) -> None:
    folder = str(staging(layout).resolve())
    mount = _mount_holding(folder)
    # Ours is the folder bound onto itself. A disk that the user mounted there has another root.
    if mount and mount[4] == folder and mount[3].endswith("/files") and host.can_be_root():
        host.attempt(host.as_root(["umount", folder], "stop sharing mounts"))


def _is_shared(folder: str) -> bool:
    return any(field.startswith("shared:") for field in _mount_holding(folder)[6:])


def _mount_holding(folder: str) -> list[str]:
    """Its fields in mountinfo: the fourth is its root, the fifth its place, and from the seventh its sharing."""
    lines = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    rows = [[field.replace("\\040", " ") for field in line.partition(" - ")[0].split()] for line in reversed(lines)]
    return max((row for row in rows if Path(folder).is_relative_to(row[4])), key=lambda row: len(row[4]), default=[])
