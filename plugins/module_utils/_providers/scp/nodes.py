"""Servers as nodes: how one is read, and how one is asked for."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Sequence
from datetime import datetime

from ..._provision import tags
from ..._provision.types import Batch, Node, NodeState, ProvisionConfig
from ..._spec.model import HEAD, Autostop
from ..boot_timers import boot_timers
from .client import Client, Json, Refused
from .description import LOGIN, STATE_TIMEOUT
from .names import parse_server_name
from .servers import ENDING, SERVER_DETAILS, SERVERS, state_of
from .tagging import as_request, encode, read_tags

# Every other state, such as CREATING, EDITING or RESTARTING, is on the way to one of these.
_STATES: dict[str, NodeState] = {
    "RUNNING": "running",
    "STOPPING": "stopping",
    "STOPPED": "stopped",
    "TERMINATING": "terminating",
    "TERMINATED": "terminated",
    "absent": "terminated",
    "ERROR": "error",
}

# SCP has put the key of one of the project's pairs on the server by now, and whose that is we cannot know.
_FIRST_BOOT = """\
if ! id -u "$user" >/dev/null 2>&1; then
  useradd --create-home --shell /bin/bash --password '*' "$user"
  printf '%s ALL=(ALL) NOPASSWD:ALL\\n' "$user" >/etc/sudoers.d/90-muster
fi
getent passwd | cut -d: -f6 | while read -r home; do
  rm -f "$home/.ssh/authorized_keys" "$home/.ssh/authorized_keys2" || true
done
folder="$(getent passwd "$user" | cut -d: -f6)/.ssh"
mkdir -p "$folder"
printf '%s\\n' "$keys" >"$folder/authorized_keys"
chown "$user:" "$folder" "$folder/authorized_keys"
"""


def first_boot_script(user: str, public_keys: Sequence[str], autostop: Autostop | None = None) -> str:
    """Returns the script that makes the login and installs our keys, since SCP cannot import a key pair."""
    keys = "\n".join(public_keys)
    timers = "".join(f"{shlex.join(command)}\n" for command in boot_timers(autostop, STATE_TIMEOUT))
    return f"#!/bin/bash\nset -eu\numask 077\nuser={shlex.quote(user)}\nkeys={shlex.quote(keys)}\n{timers}{_FIRST_BOOT}"


def create_body(config: ProvisionConfig, batch: Batch, index: int, name: str) -> Json:
    """Returns the request for one server, without the IDs of its place."""
    spec = config.spec
    return {
        "virtualServerName": name,
        "serverType": batch.offer.instance_type,
        "imageId": batch.offer.image,
        "deletionProtectionEnabled": False,
        "blockStorage": {"blockStorageName": name, "diskSize": batch.offer.disk_gb, "encryptEnabled": False},
        "initialScript": {
            "encodingType": "plain",
            "initialScriptShell": "bash",
            "initialScriptType": "text",
            "initialScriptContent": first_boot_script(spec.ssh.user or LOGIN, config.public_keys, spec.autostop),
        },
        "tags": as_request(encode(server_tags(config, batch, index))),
    }


def server_tags(config: ProvisionConfig, batch: Batch, index: int) -> dict[str, str]:
    return {**config.spec.tags, **batch.tags, tags.INDICES: tags.format_indices([index])}


def read_node(client: Client, region: str, cluster: str | None, listed: Json) -> Node | None:
    """Reads a listed server's details and tags. Returns None for one that is only named like ours."""
    server_id, name = listed["virtualServerId"], parse_server_name(listed["virtualServerName"])
    server, stored = client.look_for(lambda: _read(client, listed)) or (listed, {})
    # One whose tags were removed is still known by its name, or it could never be taken down.
    owner = stored.get(tags.CLUSTER) or cluster or (name.stem if name else "")
    if not (name and name.belongs_to(owner) and cluster in (None, owner)):
        return None
    state = _STATES.get(server["virtualServerState"], "pending")
    return tags.node_from_tags(
        {tags.GROUP: HEAD if name.is_head else "worker", **stored, tags.CLUSTER: owner},
        id=server_id,
        state="pending" if state == "running" and not server.get("ip") else state,
        region=region,
        zone=server.get("vpcId"),
        instance_type=server.get("serverType"),
        image=server.get("imageId"),
        internal_ip=server.get("ip"),
        external_ip=server.get("natIp"),
        end_reason="SCP reports the state ERROR" if state == "error" else None,
        created_at=_timestamp(listed.get("createdDt")),
    )


def _read(client: Client, listed: Json) -> tuple[Json, dict[str, str]]:
    server_id = listed["virtualServerId"]
    try:
        server = client.get(f"{SERVER_DETAILS}/{server_id}")
        stored = read_tags(client, server_id)
        # Read anew each time: the public address may change at every start.
        nics = client.items(f"{SERVERS}/{server_id}/nics") if server["virtualServerState"] == "RUNNING" else []
    except Refused:
        if (state := state_of(client, server_id)) not in ENDING:
            raise
        return {**listed, "virtualServerState": state}, {}
    public = (nic.get("natIp") for nic in nics if nic["subnetType"] == "PUBLIC" and nic["ip"] == server.get("ip"))
    return {**server, "natIp": next(public, None)}, stored


def _timestamp(text: str | None) -> float:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat((text or "").replace("Z", "+00:00")).timestamp()
    return 0
