from pathlib import Path

import pytest


@pytest.fixture
def head(tmp_path: Path):
    # The collection cannot be imported until pytest-ansible has installed its finder, which is after this file is read.
    from tests.job_nodes import FolderNode

    node = FolderNode(tmp_path / "head")
    yield node
    node.close()
