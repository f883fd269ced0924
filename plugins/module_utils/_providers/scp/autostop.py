"""Packs autostop's commands: for the head with the user's key, and for each worker with signed requests."""

from __future__ import annotations

import inspect
import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from types import ModuleType

from ..._provision.types import PowerOff
from . import client, names, power_off, rules, servers, signing, transport, worker_power_off

_PACKAGE = "muster_scp"
_COMMAND = ("python3", "-E", "-s", "-B", "-m", _PACKAGE)
_STOP, _TERMINATE = (*_COMMAND, "stop"), (*_COMMAND, "terminate")


def head_power_off(credentials: signing.Credentials, target: power_off.Target) -> PowerOff:
    """Returns the head's commands, with the program and the access key that they need."""
    files = _program(power_off, (client, names, rules, servers, signing, transport))
    settings = {"format": power_off.FORMAT, "credentials": asdict(credentials), "target": asdict(target)}
    files[power_off.SETTINGS_FILE] = json.dumps(settings)
    return PowerOff(_STOP, _TERMINATE, as_root=False, check=(*_COMMAND, "check"), files=files)


def power_off_of_worker(credentials: signing.Credentials, server_id: str) -> PowerOff:
    """Returns the commands of a worker that has lost its head, with signed requests in place of a key."""
    start, own = int(time.time()), f"{credentials.endpoint}{servers.SERVERS}/{server_id}"
    verbs = {"stop": servers.STOP, "terminate": servers.DELETE}
    requests = {action: (verb.method, own + verb.path) for action, verb in verbs.items()}
    signatures = {
        action: [
            signing.signed_headers(credentials, method, url, moment * 1000)["X-Cmp-Signature"]
            for moment in worker_power_off.signing_times(start)
        ]
        for action, (method, url) in requests.items()
    }
    headers = {**signing.signed_headers(credentials, "", "", 0), "Content-Type": "application/json"}
    files = _program(worker_power_off, (transport,))
    files[worker_power_off.REQUESTS_FILE] = json.dumps(
        {"format": worker_power_off.FORMAT, "headers": headers, **requests}
    )
    files[worker_power_off.SIGNATURES_FILE] = json.dumps({"start": start, **signatures})
    return PowerOff(_STOP, _TERMINATE, as_root=False, files=files)


def _program(main: ModuleType, others: Sequence[ModuleType]) -> dict[str, str]:
    def name_of(module: ModuleType) -> str:
        return module.__name__.rpartition(".")[2]

    code = {name_of(module): inspect.getsource(module) for module in (main, *others)}
    code["__init__"] = ""
    code["__main__"] = f"import sys\n\nfrom .{name_of(main)} import main\n\nraise SystemExit(main(sys.argv[1]))\n"
    return {f"{_PACKAGE}/{name}.py": text for name, text in code.items()}
