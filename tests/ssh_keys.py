"""Real keys and a real ssh-agent."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def make_key(path: Path) -> Path:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


def public_key(private: Path) -> str:
    return " ".join(Path(f"{private}.pub").read_text().split()[:2])


@contextmanager
def agent_holding(*keys: Path) -> Iterator[str]:
    """Yields the value for SSH_AUTH_SOCK."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        socket = f"{folder}/agent"
        with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as agent:
            try:
                agent.stdout.readline()  # It prints its address once it listens.
                subprocess.run(["ssh-add", "-q", *keys], env={**os.environ, "SSH_AUTH_SOCK": socket}, check=True)
                yield socket
            finally:
                agent.terminate()
