"""Lists, starts, stops and deletes servers. Also runs on the head: see power_off.py."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .client import Client, Json, Refused, ScpError
from .names import parse_server_name

SERVERS = "/virtual-server/v2/virtual-servers"
SERVER_DETAILS = "/virtual-server/v3/virtual-servers"
ABSENT = "absent"
ENDING = ("TERMINATING", "TERMINATED", ABSENT)


@dataclass(frozen=True)
class Verb:
    name: str
    method: str
    path: str
    allowed_from: tuple[str, ...]
    leads_to: tuple[str, ...]


START = Verb("start", "POST", "/start", ("STOPPED",), ("STARTING", "RUNNING"))
STOP = Verb("stop", "POST", "/stop", ("RUNNING",), ("STOPPING", "STOPPED", *ENDING))
DELETE = Verb("delete", "DELETE", "", ("RUNNING", "STOPPED", "ERROR"), ENDING)


def list_ours(client: Client, zone_id: str, cluster: str | None) -> list[Json]:
    """By name, which is matched here: whether SCP's name filter is exact is unconfirmed."""
    items = client.items(SERVERS, serviceZoneId=zone_id)
    named = ((item, parse_server_name(item["virtualServerName"])) for item in items)
    return [item for item, name in named if name and (cluster is None or name.belongs_to(cluster))]


def state_of(client: Client, server_id: str) -> str:
    try:
        return str(client.get(f"{SERVER_DETAILS}/{server_id}")["virtualServerState"])
    except Refused:
        # A server that is gone gets a 403 or a 404, but so may one that is very new. The list decides.
        listed = (item for item in client.items(SERVERS) if item["virtualServerId"] == server_id)
        return str(next((item["virtualServerState"] for item in listed), ABSENT))


def request_all(client: Client, verb: Verb, server_ids: Sequence[str], timeout: float) -> None:
    """Asks each server as soon as it has settled. One that fails does not hold up the others."""
    left = dict.fromkeys(server_ids, "")
    failures: list[ScpError] = []

    def pending() -> list[str]:
        for server_id in list(left):
            try:
                left[server_id] = _request(client, verb, server_id)
            except ScpError as error:
                failures.append(error)
                left[server_id] = ""
            if not left[server_id]:
                del left[server_id]
        return [f"{server_id} is {state}" for server_id, state in left.items()]

    client.wait(f"SCP to accept the request to {verb.name}", pending, timeout)
    if failures:
        raise failures[0]


def _request(client: Client, verb: Verb, server_id: str) -> str:
    """The passing state that is in the way; empty once the server is going where the verb leads."""
    state = state_of(client, server_id)
    if state in verb.allowed_from:
        path = f"{SERVERS}/{server_id}{verb.path}"
        body: Json | None = {} if verb.method == "POST" else None
        try:
            client.change(verb.method, path, body, lambda: state_of(client, server_id) in verb.leads_to)
            return ""
        except Refused:
            state = state_of(client, server_id)
            if state in verb.allowed_from:
                raise
    if state in verb.leads_to:
        return ""
    if state in ("ERROR", *ENDING):
        raise ScpError(f"SCP cannot {verb.name} server {server_id}, which is {state}")
    return state
