"""A node whose only Python is 3.9, for which there is no Ray with token authentication."""

import json
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import versions

from tests.cloud.wheels import HOST_PYTHON
from tests.role_runs import RoleNode

pytestmark = [pytest.mark.isolated, pytest.mark.slow]


@pytest.fixture
def node(tmp_path, package_index):
    old = next(Path.home().glob(".pyenv/versions/3.9.*/bin/python3.9"), None) or shutil.which("python3.9")
    if not old:
        pytest.skip("needs a Python 3.9, in pyenv or on PATH")
    (tools := tmp_path / "bin").mkdir()
    for name in ("sh", "bash", "cat", "env", "dirname"):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "python3").symlink_to(old)
    node = RoleNode.in_folder(tmp_path, env={**package_index.environ(), "PATH": str(tools)})
    (node.home / ".muster/node/code/python").unlink()
    (node.home / ".muster/node/code/python").symlink_to(old)
    node.configure(env={"UV_PYTHON_INSTALL_MIRROR": "file:///var/empty"})
    return node


def test_it_is_refused_where_uv_gets_no_newer_one_unless_the_user_pinned_such_a_ray(node):
    with pytest.raises(MusterError, match=r"(?s)no Python 3\.12, and uv could not.*token.*set ray\.version"):
        node.apply("dependencies", pip=[])
    # The test index has no such Ray.
    with pytest.raises(MusterError, match=r"(?s)Using Python 3\.9.*uv pip install|uv pip install.*Using Python 3\.9"):
        node.apply("dependencies", ray_version="2.51.2")


def test_it_gets_a_newer_python_through_uv_and_the_pinned_ray(node, tmp_path, monkeypatch):
    """The Python that uv downloads is this machine's, for which the test index has wheels."""
    ask = "import sys, sysconfig; print(*sys.version_info[:3], sysconfig.get_path('stdlib'))"
    major, minor, patch, library = subprocess.check_output([HOST_PYTHON, "-c", ask], text=True).split()
    with tarfile.open(tmp_path / "python.tar.gz", "w:gz", compresslevel=1, dereference=True) as archive:
        archive.add(HOST_PYTHON, f"python/bin/python{major}.{minor}")
        archive.add(library, f"python/lib/python{major}.{minor}", filter=without_what_is_not_needed)
        variables = b"build_time_vars = {}\n"
        (tmp_path / "variables.py").write_bytes(variables)
        archive.add(tmp_path / "variables.py", f"python/lib/python{major}.{minor}/_sysconfigdata__linux_test.py")
    download = {
        "name": "cpython",
        "os": "linux",
        "libc": "gnu",
        "arch": {"family": platform.machine(), "variant": None},
        "major": int(major),
        "minor": int(minor),
        "patch": int(patch),
        "prerelease": "",
        "variant": None,
        "url": (tmp_path / "python.tar.gz").as_uri(),
        "sha256": None,
    }
    (tmp_path / "downloads.json").write_text(json.dumps({"only": download}))
    node.configure(env={"UV_PYTHON_DOWNLOADS_JSON_URL": str(tmp_path / "downloads.json")})
    monkeypatch.setattr(versions, "FALLBACK_PYTHON", f"{major}.{minor}")
    outcome = node.apply("dependencies", pip=[])
    assert f"Using Python {major}.{minor}.{patch} at {tmp_path}/cache/pythons/" in outcome.text
    assert f"Ray {versions.RAY_VERSION}" in outcome.text


def without_what_is_not_needed(entry):
    return None if any(part in entry.name for part in ("__pycache__", "/config-", "/test/")) else entry
