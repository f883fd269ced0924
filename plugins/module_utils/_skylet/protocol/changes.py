"""How a node describes a change that it has made, or would make."""

import re
from collections.abc import Collection, Mapping
from typing import TypedDict, cast

MASK = "********"
# Masking a shorter value would garble other text, and show by that what the value is.
SHORTEST_SECRET = 6
# A user alone is kept for SSH, where it is no secret. Over HTTP it may be a token.
_LOGIN_IN_URL = re.compile(r"(?<=://)(?<!ssh://)[^/@\s$]+(?=@)")


class _Reason(TypedDict):
    what: str  # such as "step `ray`" or "autostop"
    why: str


class ChangeReport(_Reason, total=False):
    before: object  # the old and the new values, as JSON. Never a secret: see `masked`
    after: object
    refusal: str  # the message with which a real run would refuse the change


def difference(what: str, before: Mapping[str, object], after: Mapping[str, object]) -> ChangeReport:
    """Returns the change from one mapping to another, with only the keys that differ."""
    keys = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return {
        "what": what,
        "why": ", ".join(f"`{key}`" for key in keys) + " changed",
        "before": {key: before[key] for key in keys if key in before} or None,
        "after": {key: after[key] for key in keys if key in after} or None,
    }


def masked(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns two sets of secrets as values that show which were added, removed or changed, and nothing more."""
    return dict.fromkeys(before, MASK), {
        name: MASK if before.get(name, value) == value else f"{MASK} (changed)" for name, value in after.items()
    }


def without_secrets(change: ChangeReport, secrets: Collection[str]) -> ChangeReport:
    """Returns the change with these values masked wherever the user has written one, as into a script."""
    return cast(ChangeReport, {key: hide(value, secrets) for key, value in change.items()})


def hide(value: object, secrets: Collection[str] = ()) -> object:
    """Returns JSON data with the secrets, and the login of any URL, masked in its texts."""
    if isinstance(value, Mapping):
        return {key: hide(each, secrets) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [hide(each, secrets) for each in value]
    if isinstance(value, str):
        for secret in sorted(secrets, key=len, reverse=True):
            value = value.replace(secret, MASK) if len(secret) >= SHORTEST_SECRET else value
        return _LOGIN_IN_URL.sub(MASK, value)
    return value
