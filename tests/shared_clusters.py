"""Lets the tests of a file share a cluster, and still pass alone and in any order."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Generic, TypeVar

import pytest

T = TypeVar("T")


class Shared(Generic[T]):
    """A cluster that is made for the first test that needs it, and kept for the next.

    A test must leave the cluster fit for every other test, or else have the marker `ends_cluster`. After such a test,
    and after one that failed, the cluster is removed, and the next test gets a new one.
    """

    def __init__(self, launch: Callable[..., AbstractContextManager[T]]) -> None:
        self._launch = launch
        self._cleanup = ExitStack()
        self._made: dict[tuple, T | Exception] = {}

    def lend(self, request: pytest.FixtureRequest, *arguments: object) -> Iterator[T]:
        """The body of a test's fixture. A cluster that `launch` made with other arguments is replaced."""
        failures = request.session.testsfailed
        yield self._get(arguments)
        if request.node.get_closest_marker("ends_cluster") or request.session.testsfailed > failures:
            self.close()

    def close(self) -> None:
        """Removes the cluster, if there is one."""
        self._made.clear()
        self._cleanup.close()

    def _get(self, arguments: tuple) -> T:
        if arguments not in self._made:
            self.close()
            try:
                self._made[arguments] = self._cleanup.enter_context(self._launch(*arguments))
            except Exception as error:
                # A launch that failed would take as long to fail for each later test.
                self._made[arguments] = error
        if isinstance(made := self._made[arguments], Exception):
            raise made
        return made
