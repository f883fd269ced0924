"""How a node describes a change that it has made, or would make."""

from collections.abc import Mapping
from typing import TypedDict

MASK = "********"


class _Reason(TypedDict):
    what: str  # such as "step `ray`" or "autostop"
    why: str


class ChangeReport(_Reason, total=False):
    before: object  # the old and the new values, as JSON. Never a secret: see `masked`
    after: object
    refusal: str  # the message with which a real run would refuse the change


def masked(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns two sets of secrets as values that show which were added, removed or changed, and nothing more."""
    return dict.fromkeys(before, MASK), {
        name: MASK if before.get(name, value) == value else f"{MASK} (changed)" for name, value in after.items()
    }
