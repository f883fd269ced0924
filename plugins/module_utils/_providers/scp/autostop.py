"""Packs power_off.py and the user's key for the head."""

from __future__ import annotations

import inspect
import json
from dataclasses import asdict

from ..._provision.types import PowerOff
from . import client, names, power_off, rules, servers, signing, transport

_PACKAGE = "muster_scp"
_MODULES = (client, names, power_off, rules, servers, signing, transport)
_MAIN = "import sys\n\nfrom .power_off import main\n\nraise SystemExit(main(sys.argv[1]))\n"


def head_power_off(credentials: signing.Credentials, target: power_off.Target) -> PowerOff:
    code = {module.__name__.rpartition(".")[2]: inspect.getsource(module) for module in _MODULES}
    files = {f"{_PACKAGE}/{name}.py": text for name, text in {**code, "__init__": "", "__main__": _MAIN}.items()}
    settings = {"format": power_off.FORMAT, "credentials": asdict(credentials), "target": asdict(target)}
    command = ("python3", "-E", "-s", "-B", "-m", _PACKAGE)
    return PowerOff(
        stop=(*command, "stop"),
        terminate=(*command, "terminate"),
        check=(*command, "check"),
        as_root=False,
        files={**files, power_off.SETTINGS_FILE: json.dumps(settings)},
    )
