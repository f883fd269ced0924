"""Sources that the node reaches by itself: mounted buckets, and EFS."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json, write_json
from ...host import system
from ...host.container import Container
from ...steps import system_packages
from ...steps.step import HintedStep
from ..queue.activity import refuse_while_busy
from .places import Place, host_location, link_into, place_of

NFS_OPTIONS = "nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport"
# A new mount target takes about 90 seconds to appear in DNS.
EFS_PATIENCE = 120


def efs_arguments(url: str, region: str, path: Path) -> list[str]:
    name, _, folder = url.removeprefix("efs://").partition("/")
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    return ["mount", "-t", "nfs4", "-o", NFS_OPTIONS, f"{name}.efs.{region}.{domain}:/{folder}", str(path)]


def is_mounted(path: Path) -> bool:
    """From the kernel's table, since asking a dead mount would fail or hang."""
    wanted = os.path.join(os.path.realpath(path.parent), path.name)
    points = (line.split()[1] for line in Path("/proc/self/mounts").read_text(errors="surrogateescape").splitlines())
    return any(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), point) == wanted for point in points)


def _is_alive(mount: dict[str, Any]) -> bool:
    path = Path(mount["path"])
    return is_mounted(path) and (mount["source"].startswith("efs://") or os.path.isdir(path))


def _record_file(layout: Layout) -> Path:
    return layout.root / "mounts.json"


def restore(layout: Layout) -> None:
    """Mount again what a launch mounted, after a boot or after rclone has died."""
    if _record_file(layout).exists():
        with locked(layout.root / "mounts.lock"):
            for mount in read_json(_record_file(layout)):
                # A mount that was made for another container is the next launch's to move.
                if not _is_alive(mount) and str(host_location(layout, mount["target"])) == mount["path"]:
                    _mount(layout, mount)


def release(layout: Layout) -> None:
    """Unmount everything. Deleting a folder above a mounted bucket would delete the bucket's contents."""
    if _record_file(layout).exists():
        with locked(layout.root / "mounts.lock"):
            _unmount_all(layout, read_json(_record_file(layout)))


def _unmount_all(layout: Layout, mounts: list[dict[str, Any]]) -> None:
    from . import buckets

    try:
        if any(mount["source"].startswith("s3://") and _is_alive(mount) for mount in mounts):
            buckets.flush(layout)
    finally:
        # What is still unsaved stays in the cache, and the next mount uploads it.
        for mount in reversed(mounts):
            _unmount(Path(mount["path"]))


def _unmount(path: Path) -> None:
    if not is_mounted(path):
        return
    fusermount = system.find_program("fusermount3") or system.find_program("fusermount")
    if system.attempt([fusermount, "-uz", str(path)] if fusermount else ["umount", str(path)]).returncode:
        system.output_of(system.as_root(["umount", "-l", str(path)], f"unmount {path}"), f"unmount {path}")


def _mount(layout: Layout, mount: dict[str, Any]) -> None:
    from . import buckets

    _unmount(Path(mount["path"]))
    place, container = place_of(layout, mount["target"]), Container.load(layout)
    if container and not container.record["follows_mounts"]:
        raise SkyletError(f"mounting {mount['source']} in a container needs sudo on the host. Use `mode: copy`.")
    make_folder(place, place.path)
    if os.listdir(place.path):
        raise SkyletError(f"{mount['target']} is not empty, and {mount['source']} would hide what is there. Move it.")
    if mount["source"].startswith("s3://"):
        buckets.mount(layout, mount["source"], place, container is not None)
    else:
        _mount_efs(mount, place.path)


def _mount_efs(mount: dict[str, Any], path: Path) -> None:
    argv = system.as_root(efs_arguments(mount["source"], mount["region"], path), f"mount {mount['source']}")
    tries: list[subprocess.CompletedProcess[bytes]] = []

    def has_mounted() -> bool:
        tries.append(system.attempt(argv, timeout=30))
        return tries[-1].returncode == 0

    try:
        system.wait_until(has_mounted, mount["source"], lambda _line: None, EFS_PATIENCE)
    except SkyletError:
        raise SkyletError(
            f"cannot mount {mount['source']}: {system.complaint(tries[-1])}\nThe file system needs a mount target in "
            "this node's zone, whose security group admits the node on TCP port 2049."
        ) from None


def make_folder(place: Place, folder: Path) -> None:
    if os.path.isdir(folder):
        return
    argv = ["mkdir", "-p", str(folder)]
    if place.needs_root or os.geteuid() == 0:
        owned = ["install", "-d", "-o", str(place.owner[0]), "-g", str(place.owner[1]), str(folder)]
        argv = system.as_root(owned, f"create {folder}")
    system.output_of(argv, f"create {folder}")


class MountsStep(HintedStep[dict[str, Any]]):
    """`mounts` is a list of target, source and region. With none, it unmounts what an earlier launch mounted."""

    def _wanted(self) -> list[dict[str, Any]]:
        return [
            {**mount, "path": str(host_location(self.layout, mount["target"]))} for mount in self.settings["mounts"]
        ]

    def inputs(self) -> object:
        container = Container.load(self.layout)
        return container and container.id

    def is_intact(self) -> bool:
        return read_json(_record_file(self.layout), []) == self._wanted() and all(map(_is_alive, self._wanted()))

    def is_current(self) -> bool:
        return super().is_current() if self.settings["mounts"] else self.is_intact()

    def apply(self) -> None:
        wanted = self._wanted()
        if any(mount["source"].startswith("efs://") for mount in wanted) and not system.find_program("mount.nfs4"):
            system_packages.install_package(self, "nfs-common", "nfs-utils")
        with locked(self.layout.root / "mounts.lock"):
            old = [mount for mount in read_json(_record_file(self.layout), []) if mount not in wanted]
            if any(map(_is_alive, old)):
                refuse_while_busy(self, "unmounting " + ", ".join(mount["target"] for mount in old))
            _unmount_all(self.layout, old)
            # Recorded first, so that no mount can exist that `release` does not know.
            write_json(_record_file(self.layout), wanted)
            for mount in wanted:
                if not _is_alive(mount):
                    self.say(f"Mounting {mount['source']} at {mount['target']}")
                    _mount(self.layout, mount)
        if container := Container.load(self.layout):
            for mount in wanted:
                link_into(container, mount["target"])
