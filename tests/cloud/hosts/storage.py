"""What hosts take up on this machine, and how it is given back, also after a run that was killed."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

PARENT, PREFIX = Path("/tmp"), "muster-test-cloud-"
CGROUP_PREFIX = "test-host-"


@contextlib.contextmanager
def cloud_folder() -> Iterator[Path]:
    _remove_abandoned_folders()
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=PARENT))
    with contextlib.ExitStack() as cleanup:
        lock = cleanup.enter_context((folder / "locking").open("w"))
        fcntl.flock(lock, fcntl.LOCK_EX)
        # It takes the name that others look for only once it is held.
        (folder / "locking").rename(folder / "lock")
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        # The root of a host with systemd is nobody special here, and must get to its disk.
        folder.chmod(0o711)
        # In a container /tmp is often an overlay, which cannot hold another overlay's changes.
        if subprocess.check_output(["stat", "--file-system", "--format=%T", folder]).startswith(b"overlay"):
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=75%,mode=711", "tmpfs", folder], check=True)
            cleanup.callback(subprocess.run, ["umount", "--lazy", folder])
        yield folder


def _remove_abandoned_folders() -> None:
    for path in PARENT.glob(f"{PREFIX}*/lock"):
        with contextlib.suppress(OSError), path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_cgroups(*(disk.name for disk in path.parent.iterdir()))
            shutil.rmtree(path.parent)


def remove_cgroups(*machine_ids: str) -> None:
    """Containers and services that ended with their host leave empty cgroups."""
    names = {CGROUP_PREFIX + machine_id for machine_id in machine_ids}
    for folder, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
        if names.intersection(Path(folder).parts):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
