"""The marker `cores`: a file's control machines run the `oldest` or the `newest` ansible-core, or each in turn."""

import os

import pytest

from tests.cloud.controller import Controller
from tests.shipping import core


def in_turn(first: str, *others: str) -> list:
    """As parameters, of which `make test` runs the first."""
    return [first, *(pytest.param(name, marks=pytest.mark.slow) for name in others)]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("cores")
    if names := os.environ.get("MUSTER_TEST_CORE", "").split() or (marker and marker.args):
        metafunc.parametrize("_ansible_core", in_turn(*names), indirect=True, scope="module")


@pytest.fixture(scope="module", autouse=True)
def _ansible_core(request):
    """A control machine keeps the core that it was made with, so a file that names two must not share one."""
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(request, "param"):
            patch.setattr(Controller, "venv", core(request.param))
        yield
