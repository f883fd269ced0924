"""S3 through rclone: copies in both directions, and writable mounts."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout
from ...base.processes import MARK
from ...host import system
from ...steps import system_packages
from ...steps.step import HintedStep
from .aws import aws_variables
from .places import Place

TRANSFER = ["--transfers=16", "--checkers=16", "--retries=2", "--low-level-retries=3", "--contimeout=20s"]
ADVICE = "Check the address, and that the node's role or the cluster's secrets give access to it."


def remote(url: str) -> str:
    return ":s3:" + url.removeprefix("s3://").rstrip("/")


def rclone_variables(layout: Layout) -> dict[str, str]:
    variables = aws_variables(layout)
    endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    ours = {
        "RCLONE_CONFIG": os.devnull,
        "RCLONE_S3_ENV_AUTH": "true",
        "RCLONE_S3_PROVIDER": "Other" if endpoint else "AWS",
        "RCLONE_S3_ENDPOINT": endpoint,
        "RCLONE_S3_REGION": variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION"),
        # Otherwise it tries to create the bucket.
        "RCLONE_S3_NO_CHECK_BUCKET": "true",
        # Debian's rclone fails when it meets this variable of the AWS SDK.
        "RCLONE_CA_CERT": variables.pop("AWS_CA_BUNDLE", None),
    }
    return {**{name: value for name, value in ours.items() if value}, **variables}


def rclone(layout: Layout, arguments: list[str], what: str, as_root: bool = False, log: Path | None = None) -> bytes:
    """Returns its output. With `log` that goes there, as it must for a daemon, which would hold a pipe open."""
    program = system.find_program("rclone")
    if not program:
        raise SkyletError(f"cannot {what}: this node has no rclone. Launch the cluster with that bucket in its file.")
    argv, env = [program, *arguments], rclone_variables(layout)
    if arguments[0] == "mount":
        # It must outlive the step or the daemon that started it.
        env[MARK] = layout.tree("mounts")
    if as_root:
        argv = system.skylet_as_root(layout, what, "execute", *argv)
    given = json.dumps(env).encode() if as_root else b""
    if log:
        with log.open("ab") as file:
            start = file.tell()
            done = subprocess.run(argv, input=given, env=env, stdout=file, stderr=file, check=False)
        with log.open("rb") as written:
            written.seek(max(start, log.stat().st_size - 1500))
            done.stderr = written.read()
    else:
        done = subprocess.run(argv, input=given, env=env, capture_output=True, check=False)
    if done.returncode:
        raise SkyletError(f"cannot {what}: {system.complaint(done)}\n{ADVICE}")
    return done.stdout or b""


def download(layout: Layout, url: str, place: Place) -> None:
    """Nothing is deleted, and a file that is newer on the node stays."""
    arguments = ["copyto", remote(url), str(place.path), "--update", *TRANSFER]
    progress = ["--stats=15s", "--stats-one-line", "--stats-log-level=NOTICE"]
    rclone(layout, [*arguments, *progress], f"copy {url}", place.needs_root, layout.setup_log)


def cache_folder(layout: Layout, url: str, path: Path) -> Path:
    return layout.root / "buckets" / hashlib.sha256(os.fsencode(f"{url} {path}")).hexdigest()[:12]


def mount(layout: Layout, url: str, place: Place, for_container: bool) -> None:
    """Writes go to a cache on the disk first, which is what lets programs seek, append and rename."""
    cache = cache_folder(layout, url, place.path)
    cache.mkdir(parents=True, exist_ok=True)
    # A mount succeeds whatever the bucket says, and then fails at each read.
    rclone(layout, ["lsf", remote(url), "--dirs-only", *TRANSFER], f"read {url}")
    arguments = ["mount", remote(url), str(place.path), "--daemon", f"--cache-dir={cache}", f"--log-file={cache}.log"]
    arguments += ["--vfs-cache-mode=writes", "--vfs-write-back=1s", "--dir-cache-time=5s", "--file-perms=0777"]
    if for_container:
        arguments += ["--allow-other", f"--uid={place.owner[0]}", f"--gid={place.owner[1]}"]
    rclone(layout, arguments, f"mount {url}", for_container and os.geteuid() != 0, cache.with_suffix(".log"))


def has_caches(layout: Layout) -> bool:
    """Whether a bucket is, or was, mounted here."""
    return (layout.root / "buckets").is_dir()


def unsaved(layout: Layout) -> bool:
    """Whether a mounted bucket has writes that are still only in its cache."""
    folders = [str(folder) for folder in (layout.root / "buckets").glob("*/vfsMeta")]
    if not folders:
        return False
    argv = ["grep", "-rqsE", '"Dirty": *true', *folders]
    is_roots = not all(os.access(folder, os.R_OK) for folder in folders)
    return system.attempt(system.as_root(argv, "read the buckets' caches") if is_roots else argv).returncode == 0


def flush(layout: Layout, timeout: float = 600) -> None:
    system.wait_until(lambda: not unsaved(layout), "mounted buckets to save their writes", lambda _line: None, timeout)


class RcloneStep(HintedStep[dict[str, Any]]):
    """Installed at launch, so that saving a job's outputs does not depend on a package mirror."""

    def is_current(self) -> bool:
        return not self._missing()

    def _missing(self) -> list[str]:
        has_fuse = (
            not self.settings["mounts"] or system.find_program("fusermount3") or system.find_program("fusermount")
        )
        return ["rclone"] * (not system.find_program("rclone")) + ["fuse3"] * (not has_fuse)

    def apply(self) -> None:
        for package in self._missing():
            system_packages.install_package(self, package, package)
