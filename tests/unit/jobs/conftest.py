from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.job_nodes import FolderNode


@pytest.fixture
def head(tmp_path: Path) -> Iterator[FolderNode]:
    node = FolderNode(tmp_path / "head")
    yield node
    node.close()
