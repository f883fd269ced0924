"""Tags as SCP stores them: at most 50, each of up to 256 letters, digits, dots, hyphens and underscores."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ..._provision.errors import RequestError
from ..._provision.tags import PREFIX
from .client import Client, Json

MAX_TAGS = 50
_MAX_VALUE = 256


def check_user_tags(tags: Mapping[str, str]) -> None:
    """Raises RequestError for a tag that SCP would not take."""
    for key, value in tags.items():
        if not (re.fullmatch(r"[\w.-]{1,128}", key, re.ASCII) and re.fullmatch(r"[\w.-]{0,256}", value, re.ASCII)):
            raise RequestError(
                f"SCP does not take the tag {key!r}: {value!r}. Use only letters, digits, '.', '-' and '_', "
                "up to 128 in a key and 256 in a value."
            )


def encode(tags: Mapping[str, str]) -> dict[str, str]:
    """Escapes our tags, and continues long ones in `key.1`, `key.2` until a part is not full. The user's stay."""
    stored = {}
    for key, value in tags.items():
        if not key.startswith(PREFIX):
            stored[key] = value
            continue
        text = re.sub(rb"[^A-Za-z0-9.-]", lambda match: b"_%02X" % match[0][0], value.encode()).decode()
        for number, start in enumerate(range(0, len(text) + 1, _MAX_VALUE)):
            stored[f"{key}.{number}" if number else key] = text[start : start + _MAX_VALUE]
    return stored


def decode(stored: Mapping[str, str]) -> dict[str, str]:
    """Reverses `encode`."""
    tags = {key: value for key, value in stored.items() if not key.startswith(PREFIX)}
    for key in stored:
        if key.startswith(PREFIX) and "." not in key:
            parts = [stored[key]]
            while len(parts[-1]) == _MAX_VALUE:
                parts.append(stored.get(f"{key}.{len(parts)}", ""))
            tags[key] = unquote("".join(parts).replace("_", "%"))
    return tags


def as_request(stored: Mapping[str, str]) -> list[Json]:
    if len(stored) > MAX_TAGS:
        raise RequestError(
            f"A server would need {len(stored)} tags, and SCP allows {MAX_TAGS}. Use fewer `tags` or worker groups."
        )
    return [{"tagKey": key, "tagValue": value} for key, value in stored.items()]


def read_tags(client: Client, resource_id: str) -> dict[str, str]:
    return decode(_read_stored(client, resource_id))


def write_tags(client: Client, resource_id: str, tags: Mapping[str, str]) -> None:
    def write() -> bool:
        # Every tag is sent and none dropped, which is right whether SCP replaces the list or merges it.
        stored = {**_read_stored(client, resource_id), **encode(tags)}
        client.repeatable("PUT", _path(resource_id), {"tags": as_request(stored)})
        return True

    # Repeated for a while, since SCP may refuse changes to a server that has only just begun to run.
    client.look_for(write)


def _read_stored(client: Client, resource_id: str) -> dict[str, str]:
    return {item["tagKey"]: item.get("tagValue") or "" for item in client.items(_path(resource_id))}


def _path(resource_id: str) -> str:
    return f"/tag/v2/resources/{resource_id}/tags"
