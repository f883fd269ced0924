"""A provider's `on_node.py` is all that a node needs in order to use its buckets, file systems and registries."""

import json
import shutil
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._providers.registry import PROVIDERS
from skylet.base import providers
from skylet.base.errors import SkyletError
from skylet.base.layout import Layout, write_json
from skylet.features.docker import registry
from skylet.features.files import mounts
from skylet.features.files.buckets import Bucket
from skylet.features.files.places import Place
from skylet.features.outputs import declared
from skylet.host import cloud_services, system

from tests.cloud.requirements import require_programs
from tests.role_runs import read_tree, write_tree

ON_NODE = """
def login(server, variables):
    if "ACME_KEY" not in variables:
        raise OSError("no key for " + server)
    return b"robot:" + variables["ACME_KEY"].encode()

ON_NODE = {
    "buckets": {
        "acme": {"backend": "alias", "rclone_variables": lambda given: {**given, "RCLONE_ALIAS_REMOTE": given["DISK"]}}
    },
    "file_systems": {
        "afs": {
            "mount_command": lambda *words: ["sh", "-c", 'echo "$0 in $1 is away from $2" >&2; false', *words],
            "program": "sh",
            "packages": ("dash", "dash"),
            "timeout": 0,
            "advice": "Ask Acme.",
        }
    },
    "registries": [{"pattern": r"[a-z]+[.]acme[.]example", "username": "robot", "login": login}],
}
"""


@pytest.fixture
def layout(tmp_path, monkeypatch):
    """A static host, whose skylet has a provider called acme beside the real ones."""
    folder = write_tree(tmp_path / "providers", {"acme/on_node.py": ON_NODE})
    for path in providers.FOLDER.glob("*/on_node.py"):
        (folder / path.parent.name).mkdir()
        shutil.copy(path, folder / path.parent.name)
    monkeypatch.setattr(providers, "FOLDER", folder)
    layout = Layout(tmp_path / "home")
    write_json(layout.config, {"provider": "static", "env": {"DISK": str(tmp_path / "disk")}})
    layout.logs.mkdir()
    yield layout
    providers.describe.cache_clear()


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_node_can_use_exactly_what_the_provider_says_it_has(name):
    on_node, description = providers.describe(name), PROVIDERS[name]
    assert {*on_node.get("buckets", ())} == {each.scheme for each in description.storage if not each.is_file_system}
    assert {*on_node.get("file_systems", ())} == {each.scheme for each in description.storage if each.is_file_system}
    assert [each["pattern"] for each in on_node.get("registries", ())] == list(description.registries)


def test_a_new_kind_of_bucket_is_copied_and_counts_as_a_place_for_outputs(layout, tmp_path):
    require_programs("rclone")
    write_tree(tmp_path / "disk", {"data/set/a": "1", "data/other": "2"})
    Bucket(layout, "acme://data/set").download(Place(tmp_path / "copy", (0, 0)))
    assert read_tree(tmp_path / "copy") == {"a": "1"}
    outputs = declared.of_spec({"outputs": {"acme://data/run": "out", "/home/me/run": "out"}})
    assert [output.bucket for output in outputs] == ["acme://data/run", None]
    with pytest.raises(SkyletError, match="no kind of bucket like other://data"):
        Bucket(layout, "other://data")


def test_a_new_kind_of_file_system_is_mounted_by_its_own_command(layout, monkeypatch):
    monkeypatch.setattr(system, "as_root", lambda argv, _purpose: list(argv))
    settings = {"mounts": [{"target": "~/shared", "source": "afs://one", "region": "north"}], "hints": {}}
    with pytest.raises(
        SkyletError, match=r"cannot mount afs://one: afs://one in north is away from .*/shared\nAsk Acme"
    ):
        mounts.MountsStep(layout, "mounts", settings).apply()


def test_a_new_kind_of_registry_logs_in_unless_the_user_does(layout):
    with pytest.raises(SkyletError, match=r"no key for eu\.acme\.example"):
        registry._credentials(layout, "eu.acme.example", None)
    layout.secrets.write_text(json.dumps({"ACME_KEY": "key", "MINE": "own"}))
    assert registry._credentials(layout, "eu.acme.example", None) == b"robot:key"
    assert registry._credentials(layout, "eu.acme.example.org", None) is None
    login = {"server": None, "username": None, "password_env": "MINE"}
    assert registry._credentials(layout, "eu.acme.example", login) == b"robot:own"


def test_only_a_local_node_is_pointed_at_the_users_own_credentials(layout, monkeypatch):
    for name in ("AWS_CONFIG_FILE", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name, raising=False)
    assert "AWS_CONFIG_FILE" not in cloud_services.variables(layout)
    write_json(layout.config, {"socket_dir": "sockets", "env": {"AWS_EC2_METADATA_DISABLED": "false"}})
    found = cloud_services.variables(layout)
    assert found["AWS_EC2_METADATA_DISABLED"] == "true"
    assert not Path(found["AWS_CONFIG_FILE"]).is_relative_to(layout.home)
