"""The signature that SCP wants on every request. Also runs on the head: see power_off.py."""

from __future__ import annotations

import base64
import hashlib
import hmac
from dataclasses import dataclass, field

CLIENT_TYPE = "OpenApi"


@dataclass(frozen=True)
class Credentials:
    access_key: str
    secret_key: str = field(repr=False)
    project_id: str
    endpoint: str


def signed_headers(credentials: Credentials, method: str, url: str, milliseconds: int) -> dict[str, str]:
    text = f"{method}{url}{milliseconds}{credentials.access_key}{credentials.project_id}{CLIENT_TYPE}"
    digest = hmac.digest(credentials.secret_key.encode(), text.encode(), hashlib.sha256)
    return {
        "X-Cmp-AccessKey": credentials.access_key,
        "X-Cmp-ProjectId": credentials.project_id,
        "X-Cmp-ClientType": CLIENT_TYPE,
        "X-Cmp-Timestamp": str(milliseconds),
        "X-Cmp-Signature": base64.b64encode(digest).decode(),
        # The default is Korean, and "busy" can only be told by its text.
        "X-Cmp-Language": "en-US",
    }
