"""Filters, pages and tags, as all of EC2's listings have them."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tests.cloud.aws.account import Account
from tests.cloud.aws.calls import ApiError, Call, Json

T = TypeVar("T")

MAX_FILTER_VALUES = 200
MAX_TAGS, MAX_TAG_KEY, MAX_TAG_VALUE = 50, 128, 256


def wildcard_pattern(values: Iterable[str]) -> re.Pattern[str]:
    """`*` and `?` are wildcards, unless a backslash comes before them."""
    wildcards = {"*": ".*", "?": "."}
    choices = [
        "".join(wildcards.get(token) or re.escape(token[-1]) for token in re.findall(r"\\.|.", value, re.DOTALL))
        for value in values
    ]
    return re.compile("|".join(choices), re.DOTALL)


def filtered(
    call: Call,
    items: Iterable[T],
    fields: Mapping[str, Callable[[T], Any]],
    tags: Callable[[T], Mapping[str, str]] | None = None,
) -> list[T]:
    """`fields` gives, for each filter name, an item's value or list of values."""
    filters = call.params.get("Filters", [])
    if sum(len(wanted.get("Values", [])) for wanted in filters) > MAX_FILTER_VALUES:
        raise ApiError("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
    kept = list(items)
    for wanted in filters:
        read, pattern = _reader(wanted["Name"], fields, tags), wildcard_pattern(wanted.get("Values", []))
        kept = [item for item in kept if any(pattern.fullmatch(text) for text in _texts(read(item)))]
    return kept


def _reader(name: str, fields: Mapping[str, Callable[[T], Any]], tags: Callable | None) -> Callable[[T], Any]:
    if tags and name.startswith("tag:"):
        return lambda item: tags(item).get(name.removeprefix("tag:"))
    if tags and name == "tag-key":
        return lambda item: list(tags(item))
    if name not in fields:
        raise ApiError("InvalidParameterValue", f"The filter '{name}' is invalid, or unknown to the test cloud")
    return fields[name]


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in values if item is not None]


def page(account: Account, call: Call, items: list[T], largest: int = 1000, smallest: int = 5) -> tuple[list[T], Json]:
    """One page of the items, and the reply's `NextToken` if more follow."""
    size = call.params.get("MaxResults", largest)
    if not smallest <= size <= largest:
        raise ApiError("InvalidParameterValue", f"MaxResults must be between {smallest} and {largest}, not {size}")
    token = call.params.get("NextToken")
    if token:
        if token not in account.pages:
            raise ApiError("InvalidPaginationToken", f"The token '{token}' is not valid")
        items = account.pages[token]
    if not call.from_test:
        size = 0 if account.empty_pages and not token else min(size, account.page_size or size)
    if len(items) <= size:
        return items, {}
    token = account.new_id("page")
    account.pages[token] = items[size:]
    return items[:size], {"NextToken": token}


def tag_list(tags: Mapping[str, str]) -> list[Json] | None:
    return [{"Key": key, "Value": value} for key, value in tags.items()] or None


def checked_tags(given: list[Json], existing: Mapping[str, str] | None = None) -> dict[str, str]:
    tags = {tag["Key"]: tag.get("Value", "") for tag in given}
    # Only at creation: SkyPilot repeats a key in CreateTags at every launch.
    if existing is None and len(tags) < len(given):
        raise ApiError("InvalidParameterValue", "Duplicate tag key specified")
    for key, value in tags.items():
        if not key or len(key) > MAX_TAG_KEY or key.lower().startswith("aws:"):
            raise ApiError("InvalidParameterValue", f"Tag key '{key}' is empty, reserved or over 128 characters")
        if len(value) > MAX_TAG_VALUE:
            raise ApiError("InvalidParameterValue", f"The value of tag '{key}' is over 256 characters")
    tags = {**(existing or {}), **tags}
    if len(tags) > MAX_TAGS:
        raise ApiError("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")
    return tags


def tags_at_creation(call: Call, *resource_types: str) -> dict[str, dict[str, str]]:
    tags: dict[str, dict[str, str]] = {name: {} for name in resource_types}
    for specification in call.params.get("TagSpecifications", []):
        name = specification.get("ResourceType")
        if name not in tags or tags[name]:
            raise ApiError("InvalidParameterValue", f"'{name}' is not a valid taggable resource type here, or repeats")
        if not specification.get("Tags"):
            raise ApiError("InvalidParameterValue", "Tag specification must have at least one tag")
        tags[name] = checked_tags(specification["Tags"])
    return tags
