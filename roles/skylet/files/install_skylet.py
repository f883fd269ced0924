"""Unpack the skylet archive on stdin into the node's folder. Sent as text, so it needs nothing on the node."""

import errno
import fcntl
import io
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress

DISK_FULL = 87  # an exit status, which the client knows too
FITNESS = "import sys, sqlite3, ssl; sys.exit(sys.version_info < (3, 9))"


def choose_python() -> str:
    # The system's Python first: setup may change or remove the user's own.
    names = ["/usr/bin/python3", sys.executable, *(f"python3.{minor}" for minor in range(14, 8, -1))]
    for path in filter(None, map(shutil.which, names)):
        if subprocess.call([path, "-I", "-S", "-c", FITNESS], stderr=subprocess.DEVNULL) == 0:
            return os.path.realpath(path)
    raise SystemExit("muster.cluster needs Python 3.9 or newer on this host, with its sqlite3 and ssl modules.")


def link(target: str, path: str) -> None:
    temporary = f"{path}.{os.getpid()}"
    os.symlink(target, temporary)
    os.replace(temporary, path)


def refuse_newer(root: str, node_format: int) -> None:
    with suppress(FileNotFoundError), open(os.path.join(root, "format")) as file:
        found = int(file.read())
        if found > node_format:
            sys.exit(f"{root} has format {found}, and this release reads up to {node_format}. Upgrade muster.cluster.")


def unpack(archive: bytes, folder: str) -> None:
    staging = tempfile.mkdtemp(dir=os.path.dirname(folder), prefix=".")
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        file.extractall(staging)
    os.chmod(staging, 0o755)
    os.rename(staging, folder)


def prune(code: str, spared: "set[str]") -> None:
    """Each of skylet's processes holds a shared lock on the folder of its code."""
    for name in set(os.listdir(code)) - spared:
        with suppress(OSError):
            folder = os.open(os.path.join(code, name), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Renamed first, so that what cannot be deleted is never taken for a whole version.
            discarded = os.path.join(code, f".{os.urandom(4).hex()}")
            os.rename(os.path.join(code, name), discarded)
            shutil.rmtree(discarded)


def install(version: str, node_format: int) -> None:
    archive, python = sys.stdin.buffer.read(), choose_python()
    root = os.path.expanduser("~/.muster/node")
    code = os.path.join(root, "code")
    os.makedirs(root, mode=0o700, exist_ok=True)
    os.makedirs(code, exist_ok=True)
    # Held until this process ends, so that no installation prunes another's work.
    fcntl.flock(os.open(code, os.O_RDONLY), fcntl.LOCK_EX)
    refuse_newer(root, node_format)
    if not os.path.isdir(os.path.join(code, version)):
        unpack(archive, os.path.join(code, version))
    with tempfile.NamedTemporaryFile("w", dir=root, delete=False) as file:
        file.write(str(node_format))
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, os.path.join(root, "format"))
    replaced = os.path.basename(os.path.realpath(os.path.join(code, "current")))
    link(python, os.path.join(code, "python"))
    link(version, os.path.join(code, "current"))
    # A process of the version that was just replaced may be starting, and have no lock yet.
    prune(code, {version, replaced})


if __name__ == "__main__":
    try:
        install(sys.argv[1], int(sys.argv[2]))
    except OSError as error:
        sys.stderr.write(f"{error}\n")
        sys.exit(DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else 1)
