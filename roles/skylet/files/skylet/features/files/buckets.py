"""Buckets through rclone: copies in both directions, and writable mounts."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
from pathlib import Path

from ...base.errors import SkyletError
from ...base.layout import Layout
from ...base.processes import MARK
from ...host import cloud_services, system
from ...protocol.changes import ChangeReport
from ...protocol.files import RcloneSettings
from ...protocol.steps import Outlook
from ...steps import system_packages
from ...steps.step import Step
from .places import Place

TRANSFER_OPTIONS = ["--transfers=16", "--checkers=16", "--retries=2", "--low-level-retries=3", "--contimeout=20s"]
ADVICE = "Check the address, and that the node's role or the cluster's secrets give access to it."


class Bucket:
    """A bucket, or a folder or an object in one. Each method raises SkyletError if rclone is missing or fails."""

    def __init__(self, layout: Layout, url: str) -> None:
        scheme = cloud_services.bucket_scheme(url)
        if scheme is None:
            raise SkyletError(f"this node knows no kind of bucket like {url}. Check the address.")
        self.layout, self.url, self._scheme = layout, url, scheme
        self.remote = f":{scheme['backend']}:{url.partition('://')[2].rstrip('/')}"

    def rclone(self, arguments: list[str], what: str, as_root: bool = False, log: Path | None = None) -> bytes:
        """Runs rclone with this bucket's credentials, and returns its output.

        With `log` the output goes there instead, as it must for a daemon, which would hold a pipe open.
        """
        program = system.find_program("rclone")
        if not program:
            raise SkyletError(
                f"cannot {what}: this node has no rclone. Launch the cluster with that bucket in its file."
            )
        argv = [program, *arguments]
        env = {"RCLONE_CONFIG": os.devnull, **self._scheme["rclone_variables"](cloud_services.variables(self.layout))}
        if arguments[0] == "mount":
            # It must outlive the step or the daemon that started it.
            env[MARK] = self.layout.tree("mounts")
        if as_root:
            argv = system.skylet_as_root(self.layout, what, "execute", *argv)
        done = _run(argv, json.dumps(env).encode() if as_root else b"", env, log)
        if done.returncode:
            raise SkyletError(f"cannot {what}: {system.complaint(done)}\n{ADVICE}")
        return done.stdout or b""

    def names(self) -> list[str]:
        """Returns the relative names of all the objects in it."""
        arguments = ["lsjson", self.remote, "--recursive", "--files-only", "--no-modtime", "--no-mimetype"]
        return [entry["Path"] for entry in json.loads(self.rclone(arguments, f"list {self.url}"))]

    def download(self, place: Place) -> None:
        """Copies it to the node. Nothing is deleted, and a file that is newer on the node stays."""
        arguments = ["copyto", self.remote, str(place.path), "--update", *TRANSFER_OPTIONS]
        progress = ["--stats=15s", "--stats-one-line", "--stats-log-level=NOTICE"]
        self.rclone([*arguments, *progress], f"copy {self.url}", place.needs_root, self.layout.setup_log)

    def mount(self, place: Place, for_container: bool) -> None:
        """Mounts it. Writes go to a cache on the disk first, which lets programs seek, append and rename."""
        cache = _caches(self.layout) / hashlib.sha256(os.fsencode(f"{self.url} {place.path}")).hexdigest()[:12]
        cache.mkdir(parents=True, exist_ok=True)
        # A mount succeeds whatever the bucket says, and then fails at each read.
        self.rclone(["lsf", self.remote, "--dirs-only", *TRANSFER_OPTIONS], f"read {self.url}")
        arguments = [
            "mount",
            self.remote,
            str(place.path),
            "--daemon",
            f"--cache-dir={cache}",
            f"--log-file={cache}.log",
        ]
        arguments += ["--vfs-cache-mode=writes", "--vfs-write-back=1s", "--dir-cache-time=5s", "--file-perms=0777"]
        if for_container:
            arguments += ["--allow-other", f"--uid={place.owner[0]}", f"--gid={place.owner[1]}"]
        self.rclone(arguments, f"mount {self.url}", for_container and os.geteuid() != 0, cache.with_suffix(".log"))


def _run(argv: list[str], stdin: bytes, env: dict[str, str], log: Path | None) -> subprocess.CompletedProcess[bytes]:
    if not log:
        return subprocess.run(argv, input=stdin, env=env, capture_output=True, check=False)
    with log.open("ab") as file:
        start = file.tell()
        done = subprocess.run(argv, input=stdin, env=env, stdout=file, stderr=file, check=False)
    with log.open("rb") as written:
        written.seek(max(start, log.stat().st_size - 1500))
        done.stderr = written.read()
    return done


def _caches(layout: Layout) -> Path:
    return layout.root / "buckets"


def has_caches(layout: Layout) -> bool:
    """Whether a bucket is, or was, mounted here."""
    return _caches(layout).is_dir()


def has_unflushed_writes(layout: Layout) -> bool:
    """Whether a mounted bucket has writes that are still only in its cache."""
    folders = [str(folder) for folder in _caches(layout).glob("*/vfsMeta")]
    if not folders:
        return False
    argv = ["grep", "-rqsE", '"Dirty": *true', *folders]
    needs_root = not all(os.access(folder, os.R_OK) for folder in folders)
    return system.attempt(system.as_root(argv, "read the buckets' caches") if needs_root else argv).returncode == 0


def flush(layout: Layout, timeout: float = 600) -> None:
    """Waits until all writes to mounted buckets have arrived there. Raises SkyletError after `timeout` seconds."""
    what = "mounted buckets to save their writes"
    system.wait_until(lambda: not has_unflushed_writes(layout), what, lambda _line: None, timeout)


def find_fusermount() -> str | None:
    """Returns the path of FUSE's helper, if the host has it."""
    return system.find_program("fusermount3") or system.find_program("fusermount")


class RcloneStep(Step[RcloneSettings]):
    """Installs rclone, and FUSE for mounts. Done at launch, so that saving outputs needs no package mirror."""

    def is_current(self) -> bool:
        return not self._missing()

    def change(self, is_forced: bool, outlook: Outlook) -> ChangeReport | None:
        missing = self._missing()
        return {"what": f"step `{self.name}`", "why": f"the node lacks {' and '.join(missing)}"} if missing else None

    def _missing(self) -> list[str]:
        present = {"rclone": system.find_program("rclone"), "fuse3": not self.settings["mounts"] or find_fusermount()}
        return [package for package, found in present.items() if not found]

    def apply(self) -> None:
        for package in self._missing():
            system_packages.install_package(self, package, package)
