"""Unpack the skylet archive on stdin into the node's folder. Sent as text, so it needs nothing on the node."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile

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


def install(version: str, node_format: int) -> None:
    python = choose_python()
    root = os.path.expanduser("~/.muster/node")
    code = os.path.join(root, "code")
    os.makedirs(root, mode=0o700, exist_ok=True)
    os.makedirs(code, exist_ok=True)
    staging = tempfile.mkdtemp(dir=code, prefix=".")
    with zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read())) as archive:
        archive.extractall(staging)
    os.chmod(staging, 0o755)
    try:
        os.rename(staging, os.path.join(code, version))
    except OSError:
        shutil.rmtree(staging)  # this version is there already
    with tempfile.NamedTemporaryFile("w", dir=root, delete=False) as file:
        file.write(str(node_format))
    os.replace(file.name, os.path.join(root, "format"))
    link(python, os.path.join(code, "python"))
    link(version, os.path.join(code, "current"))


if __name__ == "__main__":
    install(sys.argv[1], int(sys.argv[2]))
