"""What cloud-init does on a new instance. It holds public keys, and no secret."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..._provision.errors import RequestError
from ..._spec.model import ClusterSpec
from ..boot_timers import boot_timers
from .description import STATE_TIMEOUT

_MAX_BYTES = 16384
# They would take the dpkg lock while setup runs.
_MASK_APT_TIMERS = "systemctl mask --runtime apt-daily.timer apt-daily-upgrade.timer >/dev/null 2>&1 || true"


def user_data(spec: ClusterSpec, public_keys: Sequence[str]) -> str:
    at_each_boot = [["sh", "-c", _MASK_APT_TIMERS], *boot_timers(spec.autostop, STATE_TIMEOUT)]
    keys = {"ssh_authorized_keys": list(public_keys)} if public_keys else {}
    text = "#cloud-config\n" + json.dumps({**keys, "bootcmd": at_each_boot}, indent=1, ensure_ascii=False) + "\n"
    if len(text.encode()) > _MAX_BYTES:
        raise RequestError(f"The SSH keys take more than EC2's {_MAX_BYTES} bytes of user data. List fewer.")
    return text
