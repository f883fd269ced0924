import pytest


@pytest.fixture
def folder(tmp_path):
    # A conftest can load before pytest-ansible installs its finder, and the collection must be imported after that.
    from tests.unit.spec.support import Folder

    return Folder(tmp_path)
