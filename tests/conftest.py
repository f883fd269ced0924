"""Fixtures for every test, and the rules for tests that this machine cannot run."""

import pytest

from tests.cloud.requirements import require_hosts, require_isolation

pytest_plugins = ["tests.cloud.fixtures"]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "isolated: uses a cloud client or SSH, so it runs only under tests/isolate")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("hosts"):
        require_hosts()
    if item.get_closest_marker("ray") or item.get_closest_marker("isolated"):
        require_isolation()
