"""Different calls at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from .._base.parallel import in_parallel

Value = TypeVar("Value")


def together(*calls: Callable[[], Value]) -> list[Value]:
    return in_parallel(lambda call: call(), calls)
