"""What cloud-init does on a new instance. It holds public keys, and no secret."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

from ..._provision.errors import RequestError
from ..._spec.model import ClusterSpec

_MAX_BYTES = 16384
# They would take the dpkg lock while setup runs.
_MASK_APT_TIMERS = "systemctl mask --runtime apt-daily.timer apt-daily-upgrade.timer >/dev/null 2>&1 || true"
# skylet leaves this file once it keeps the clocks itself.
_LIFETIME_GUARD = (
    'sleep "$0"; for file in /root/.muster/node/armed /home/*/.muster/node/armed; '
    'do test -e "$file" && exit; done; poweroff'
)
_IN_BACKGROUND = 'setsid sh -c "$0" "$1" </dev/null >/dev/null 2>&1 &'


def user_data(spec: ClusterSpec, public_keys: Sequence[str]) -> str:
    at_each_boot = [["sh", "-c", _MASK_APT_TIMERS]]
    if spec.autostop and spec.autostop.max_lifetime is not None:
        at_each_boot.append(["sh", "-c", _IN_BACKGROUND, _LIFETIME_GUARD, str(math.ceil(spec.autostop.max_lifetime))])
    keys = {"ssh_authorized_keys": list(public_keys)} if public_keys else {}
    text = "#cloud-config\n" + json.dumps({**keys, "bootcmd": at_each_boot}, indent=1, ensure_ascii=False) + "\n"
    if len(text.encode()) > _MAX_BYTES:
        raise RequestError(f"The SSH keys take more than EC2's {_MAX_BYTES} bytes of user data. List fewer.")
    return text
