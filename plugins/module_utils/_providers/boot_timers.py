"""Timers that a cloud's node runs from boot until skylet takes over, so that autostop holds after a failed launch.

They are shell, since an image without a usable Python is one of the reasons for which a launch fails.
"""

from __future__ import annotations

import math

from .._spec.model import Autostop

# After the slowest node may have come up, for the wait for SSH and the installing of skylet.
_LOGIN_SECONDS = 900
# skylet leaves this file for good, so a node that has ever been set up is left alone at every later boot too.
_EXIT_IF_ARMED = (
    'for home in /root /home/* $(cut -d: -f6 /etc/passwd); do test -e "$home/.muster/node/armed" && exit; done'
)
_LIFETIME = f'sleep "$0"; {_EXIT_IF_ARMED}; poweroff'
# Whatever was started over SSH has that variable: the tasks of a slow launch, and work by hand. A port scan has not.
_IDLE = f"""quiet=0
while [ "$quiet" -lt "$0" ]; do
  sleep 10
  {_EXIT_IF_ARMED}
  if grep -qsz '^SSH_CONNECTION=' /proc/[0-9]*/environ; then quiet=0; else quiet=$((quiet + 10)); fi
done
poweroff"""
_IN_BACKGROUND = 'setsid sh -c "$0" "$1" </dev/null >/dev/null 2>&1 &'


def boot_timers(autostop: Autostop | None, state_timeout: float) -> list[list[str]]:
    """Returns commands for root that start the timers. `state_timeout` is how long a launch waits for other nodes."""
    timers = []
    if autostop and autostop.idle is not None:
        timers.append((_IDLE, autostop.idle + state_timeout + _LOGIN_SECONDS))
    if autostop and autostop.max_lifetime is not None:
        timers.append((_LIFETIME, autostop.max_lifetime))
    return [["sh", "-c", _IN_BACKGROUND, script, str(math.ceil(seconds))] for script, seconds in timers]
