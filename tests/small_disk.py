"""A real file system that fills up. It needs the mount namespace of tests/isolate."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.cloud.requirements import cannot_run, require_isolation


@contextmanager
def small_disk(folder: Path, megabytes: int) -> Iterator[Path]:
    require_isolation()
    folder.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], check=False).returncode:
        cannot_run("mounts a file system, which needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder: Path) -> Path:
    """To its last byte."""
    with (folder / "filler").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(1 << 16))
    return folder / "filler"
