"""One local node: a folder with a record, a home, a shell that enters that home, and a power switch."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..._base.context import Context
from ..._base.files import write_atomically
from ..._base.sockets import short_name, socket_root
from ..._provision import tags
from ..._provision.errors import ClusterConflictError, ProvisionError
from ..._provision.types import Hardware, Node, NodeState, PowerOff, Sandbox
from . import ports

FORMAT = 1

# Whatever would lead a program on the node back to the user's own home, Python or Ray.
_DROPPED = (
    "XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME MUSTER_STATE_DIR VIRTUAL_ENV PYTHONHOME "
    "RAY_ADDRESS RAY_AUTH_MODE RAY_AUTH_TOKEN RAY_AUTH_TOKEN_PATH RAY_TMPDIR"
)
# The node is this machine, so it keeps this machine's package index, and every provider's credential files.
_KEPT_SETTINGS = {
    "PIP_CONFIG_FILE": (".config/pip/pip.conf", ".pip/pip.conf"),
    "UV_CONFIG_FILE": (".config/uv/uv.toml",),
}
# Actions such as copy expand `~` by asking for `~user`, which would send the file to the user's own home.
_OWN_TILDE = """case $2 in "echo ~"*)
    me="echo ~${LOGNAME:-${USER:-$(id -un)}}"
    case $2 in "$me" | "$me"[\\ \\;]*"sleep 0") set -- -c 'echo "$HOME"' ;; esac
esac"""

# A script, so that a node can stop itself with no help. The deletion never enters a mounted bucket.
_POWER_SWITCH = """#!/bin/sh
set -e
node=${0%/*}
cd /
if [ -e "$node/home/.muster/node/shutdown" ]; then "$node/shell" -c '"$HOME/.muster/node/shutdown"'; fi
if [ "$1" = terminate ]; then : >"$node/deleted"; fi
rm -f "$node/running"
rm -rf "$2"
if [ "$1" = terminate ]; then
    find "$node" -xdev -type d ! -perm -700 -exec chmod u+rwx {} \\; 2>/dev/null || true
    rm -rf --one-file-system "$node/home"
    rm -f "$node/node.json"  # Before `deleted` goes, or what is left would pass for a stopped node.
    rm -rf "$node"
    rmdir "${node%/*}" 2>/dev/null || true
fi
"""


@dataclass(frozen=True)
class Record:
    """What a node's node.json holds."""

    tags: Mapping[str, str]
    position: int
    created_at: float
    cpus: float
    first_port: int | None = None


@dataclass(frozen=True)
class NodeFolder:
    """The folder of one local node."""

    path: Path
    context: Context

    @property
    def home(self) -> Path:
        return self.path / "home"

    @property
    def socket_dir(self) -> Path:
        return socket_root() / short_name(self.path)

    @property
    def state(self) -> NodeState:
        """The node's state. It looks in the order of a deletion's steps, so one under way never reads as stopped."""
        is_running = (self.path / "running").exists()
        if (self.path / "deleted").exists() or not (self.path / "node.json").exists():
            return "terminated"
        return "running" if is_running else "stopped"

    def read(self) -> Record | None:
        """Returns the record, or None for a folder that is half made, half deleted or damaged.

        Raises ClusterConflictError if a newer release wrote it.
        """
        file = self.path / "node.json"
        try:
            stored = json.loads(file.read_text())
            if stored.pop("format") <= FORMAT:
                return Record(**stored)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError, KeyError, AttributeError):
            self.context.warn(f"{file} is damaged, so that node is left out. Taking its cluster down deletes it.")
            return None
        raise ClusterConflictError(f"{self.path} was made by a newer muster.cluster. Upgrade the collection.")

    def write(self, record: Record) -> None:
        write_atomically(self.path / "node.json", json.dumps({"format": FORMAT, **asdict(record)}, indent=1))

    def node(self, record: Record) -> Node:
        first_port = record.first_port or ports.BLOCKS.start
        sandbox = Sandbox(
            home=str(self.home),
            shell=str(self.path / "shell"),
            first_port=first_port,
            port_count=ports.BLOCK_SIZE,
            socket_dir=str(self.socket_dir),
            cache_dir=str(self.context.state_dir / "local-cache"),
            cpus=record.cpus,
        )
        return tags.node_from_tags(
            record.tags,
            id=self.path.name,
            state=self.state,
            position=record.position,
            created_at=record.created_at,
            internal_ip=ports.address_of(first_port),
            hardware=Hardware(cpus=record.cpus),
            price=0,
            sandbox=sandbox,
        )

    def switch_on(self, record: Record, taken_ports: Collection[int], credential_files: Mapping[str, str]) -> Record:
        """Starts the node, or repairs a running one after a reboot. Returns its record, with its block of ports."""
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.socket_dir.mkdir(exist_ok=True, mode=0o700)
        write_atomically(self.path / "shell", self._shell_script(credential_files), 0o700)
        write_atomically(self.path / "poweroff", _POWER_SWITCH, 0o700)
        # Without this file a Ray head asks the cloud metadata address where it is running.
        write_atomically(self.home / "ray_bootstrap_config.yaml", "{}\n")
        record = replace(record, first_port=ports.claim_block(self.path / "running", record.first_port, taken_ports))
        self.write(record)
        return record

    def switch_off(self, *, terminate: bool) -> None:
        """Ends the node's processes, and with `terminate` deletes its folder. Raises ProvisionError."""
        if not self.path.exists():
            return
        verb = "terminate" if terminate else "stop"
        if not (self.path / "poweroff").exists():
            write_atomically(self.path / "poweroff", _POWER_SWITCH, 0o700)
        done = self.context.run(self._switch(verb), timeout=300)
        if done.returncode and self.path.exists():
            raise ProvisionError(
                f"Cannot {verb} the local node in {self.path}: {done.error_text[-500:]}\nMend that and run again."
            )

    def power_off(self) -> PowerOff:
        """Returns the commands with which the node ends itself. They return at once, detached from what they end."""
        detached = ("setsid", "-f", "env", "-i", f"PATH={self.context.environ.get('PATH', os.defpath)}")
        return PowerOff((*detached, *self._switch("stop")), (*detached, *self._switch("terminate")), as_root=False)

    def _switch(self, verb: str) -> tuple[str, ...]:
        """Returns the switch's command. It goes through sh, since a new file cannot run while a fork holds it open."""
        return ("/bin/sh", str(self.path / "poweroff"), verb, str(self.socket_dir))

    def _shell_script(self, credential_files: Mapping[str, str]) -> str:
        lines = ["#!/bin/sh", f"unset {_DROPPED}", f"export HOME={shlex.quote(str(self.home))}"]
        user_home = Path(self.context.environ.get("HOME") or Path.home())
        kept = {**_KEPT_SETTINGS, **{variable: (place,) for variable, place in credential_files.items()}}
        for variable, places in kept.items():
            found = [str(user_home / place) for place in places if (user_home / place).is_file()]
            lines += [f'[ -n "${variable}" ] || export {variable}={shlex.quote(file)}' for file in found]
        return "\n".join([*lines, _OWN_TILDE, 'cd "$HOME" || exit', 'exec /bin/sh "$@"', ""])
