"""Lists, starts, stops and deletes servers. Also runs on the head: see power_off.py."""

from __future__ import annotations

from dataclasses import dataclass

from .client import Client, Json, Refused, ScpError
from .names import parse_server_name

SERVERS = "/virtual-server/v2/virtual-servers"
SERVER_DETAILS = "/virtual-server/v3/virtual-servers"
ABSENT = "absent"
ENDING = ("TERMINATING", "TERMINATED", ABSENT)


class InTransition(ScpError):
    """The server takes the request once it has settled."""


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
    except Refused as error:
        if not error.may_be_gone:
            raise
    # That answer is also given for a server that is very new, or forbidden. The list decides.
    listed = (item["virtualServerState"] for item in client.items(SERVERS) if item["virtualServerId"] == server_id)
    return str(next(listed, ABSENT))


def request(client: Client, verb: Verb, server_id: str) -> None:
    """Returns once SCP has accepted the request, or the server is where it would lead."""
    state = state_of(client, server_id)
    if state in verb.allowed_from:
        path = f"{SERVERS}/{server_id}{verb.path}"
        body: Json | None = {} if verb.method == "POST" else None
        try:
            client.change(verb.method, path, body, lambda: state_of(client, server_id) in verb.leads_to)
            return
        except Refused:
            state = state_of(client, server_id)
            if state in verb.allowed_from:
                raise
    if state in ("ERROR", *ENDING) and state not in verb.leads_to:
        raise ScpError(f"SCP cannot {verb.name} server {server_id}, which is {state}")
    if state not in verb.leads_to:
        raise InTransition(f"SCP cannot {verb.name} server {server_id} while it is {state}")
