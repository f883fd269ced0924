"""`Shared` and `--reverse`, in a pytest of their own."""

import os
import subprocess
import sys

import pytest

from tests.cloud.controller import REPOSITORY

TESTS = """
import contextlib, itertools, pytest
from tests.shared_clusters import Shared

numbers = itertools.count(1)

@contextlib.contextmanager
def launch():
    number = next(numbers)
    yield number
    print(f"<removed {number}>")

@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Shared(launch)) as made:
        yield made

@pytest.fixture(autouse=True)
def cluster(shared, request):
    for number in shared.lend(request):
        print(f"<{request.node.name} on {number}>")
        yield

def test_keeps(): pass
def test_fails(): pytest.fail()
@pytest.mark.ends_cluster
def test_ends(): pass
def test_last(): pass
"""


@pytest.mark.parametrize(
    ("options", "events"),
    [
        ([], "keeps on 1, fails on 1, removed 1, ends on 2, removed 2, last on 3, removed 3"),
        (["--reverse"], "last on 1, ends on 1, removed 1, fails on 2, removed 2, keeps on 3, removed 3"),
    ],
)
def test_a_cluster_is_kept_until_a_test_ends_it_or_fails(tmp_path, options, events):
    (tmp_path / "test_it.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-sq", "--tb=no", "-p", "tests.conftest", *options]
    environ = os.environ | {"PYTHONPATH": str(REPOSITORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, check=False).stdout
    seen = [part.partition(">")[0].removeprefix("test_") for part in output.split("<")[1:]]
    assert ", ".join(seen) == events, output
