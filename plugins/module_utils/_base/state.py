"""The state folder, where the control machine keeps its cache, logs, generated key and local nodes."""

from __future__ import annotations

from pathlib import Path

from .context import Context

# AWX and Ansible Automation Platform set the first in every job, and ansible-runner the second in a container.
_THROWAWAY_HOME_SIGNS = ("AWX_PRIVATE_DATA_DIR", "LAUNCHED_BY_RUNNER")


def cluster_folder(context: Context, provider: str, name: str) -> Path:
    """The folder for one cluster's cache entry, host keys and ssh config. A name from a tag may be any text."""
    safe = "".join(letter if letter.isalnum() or letter in "-_" else f"={ord(letter):x}" for letter in name)
    return context.state_dir / "clusters" / provider / safe


def state_is_thrown_away(context: Context) -> bool:
    """Whether the state folder ends with this run, as it does in an AWX job that does not set MUSTER_STATE_DIR."""
    in_job = any(context.environ.get(name) for name in _THROWAWAY_HOME_SIGNS)
    return in_job and not context.environ.get("MUSTER_STATE_DIR")
