"""Autostop's command on a worker, which holds no key: it sends a request about itself that was signed beforehand.

A signature covers the method, the address and the time, so the worker has one for each of many times to come, and can
do nothing else with them. It is copied to the worker with the modules that it imports: see power_off.py.
"""

from __future__ import annotations

import json
import time
from pathlib import Path

from .transport import send

REQUESTS_FILE, SIGNATURES_FILE = "requests.json", "signatures.renewed"
FORMAT = 1
NEAR = 15 * 60  # How far from its time SCP takes a signature is unconfirmed, so one is tried from this close on.
_DAY = 86400
# (Up to which day, the seconds between two signatures)
_SPACING = ((8, 1200), (60, 7200), (730, _DAY))


def signing_times(start: int) -> list[int]:
    times = [start]
    for days, step in _SPACING:
        times += range(times[-1] + step, start + days * _DAY + 1, step)
    return times


def main(action: str) -> str | None:
    """The reason for a failure, which is what SystemExit takes."""
    requests, signed = (json.loads(Path(name).read_text(encoding="utf-8")) for name in (REQUESTS_FILE, SIGNATURES_FILE))
    if requests["format"] > FORMAT:
        return f"{REQUESTS_FILE} was written by a newer muster.cluster. Set autostop again."
    now = time.time()
    signatures = {moment: signed[action][number] for number, moment in enumerate(signing_times(signed["start"]))}
    nearest = min(signatures, key=lambda moment: abs(moment - now))
    if abs(nearest - now) > NEAR:
        later = [moment for moment in signatures if moment > now]
        when = f"The next is due in {(later[0] - now) / 60:.0f} min" if later else "All are past"
        return f"this worker has no signed request for the present time. {when}; a launch renews them."
    method, url = requests[action]
    headers = {**requests["headers"], "X-Cmp-Timestamp": str(nearest * 1000), "X-Cmp-Signature": signatures[nearest]}
    try:
        status, reply = send(method, url, headers, b"{}" if method == "POST" else None)
    except OSError as error:
        return f"SCP did not answer: {error}"
    if status >= 300:
        said = reply.decode(errors="replace")[:200]
        return f"SCP answered {status}: {said}. Check that the access key is active and allowed from this server."
    return None
