"""One HTTP exchange, with a time-out. Also runs on the head: see power_off.py."""

from __future__ import annotations

import functools
import http.client
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Protocol

TIMEOUT = 30.0


class Transport(Protocol):
    def __call__(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> tuple[int, bytes]:
        """The status and body of the reply, or OSError when none came."""


@functools.cache
def _opener() -> urllib.request.OpenerDirector:
    # No redirect handler: a signed request must not be repeated to another address.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler()):
        opener.add_handler(handler)
    return opener


def send(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float = TIMEOUT
) -> tuple[int, bytes]:
    request = urllib.request.Request(url, data=body, headers=dict(headers), method=method)
    try:
        with _opener().open(request, timeout=timeout) as reply:
            return reply.status, reply.read()
    except urllib.error.URLError as error:
        raise OSError(str(error.reason)) from error
    except http.client.HTTPException as error:
        raise OSError(f"the reply was cut short ({type(error).__name__})") from error
