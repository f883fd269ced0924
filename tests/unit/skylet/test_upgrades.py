"""A node that another release set up: what it stored, its running jobs, and its code."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._clusters.stored_spec import read_record
from ansible_collections.muster.cluster.plugins.module_utils._skylet import client as skylet_client
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import SPEC_READ, STATUS, TOKEN
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.steps import STEPS_CHECK, STEPS_WAIT
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import package
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeError
from skylet.base import layout, processes
from skylet.base.call import Call
from skylet.features import managed
from skylet.features.files.mounts import MountsStep
from skylet.host import leases

from tests.cloud.waiting import wait_until
from tests.job_nodes import FolderNode

STORED = json.loads((Path(__file__).parents[2] / "fixtures/formats/node-folder-1.json").read_text())


@pytest.fixture
def node(tmp_path):
    with closing(FolderNode(tmp_path)) as made:
        yield made


@pytest.fixture
def upgrade(node, monkeypatch):
    def to(version):
        monkeypatch.setattr(package, "version", lambda: version)
        node.client.call(SPEC_READ)
        return set(os.listdir(node.layout.code)) - {"current", "python"}

    return to


def test_a_node_folder_of_format_1_opens_and_its_setup_stays_done(node, monkeypatch):
    for name, content in STORED.items():
        layout.write_file(node.layout.root / name, content if isinstance(content, str) else json.dumps(content))
    status = node.client.call(STATUS)
    assert (status["cluster"], status["ray"]["address"]) == ("train", "10.0.0.1:6379")
    assert status["autostop"]["summary"] == "down after 30m idle, after 12h up"
    record = read_record(node.client)
    assert (parse_spec(record.spec).outputs[0].source, record.recorded["ray"]) == ("out", "2.61.0")
    assert node.client.call(TOKEN, {"with_secrets": True})["secrets"] == {"KEY": "value"}
    assert list(leases.current(node.layout)) == ["managed jobs"]

    setup = {"name": "setup", "settings": STORED["steps/done/setup.json"]["settings"]}
    assert node.client.call(STEPS_CHECK, {"steps": [setup]}) == {"pending": []}
    assert node.client.call(STEPS_WAIT, {"timeout": 0})["done"]
    monkeypatch.setattr("skylet.features.files.mounts._is_alive", lambda _mount: True)
    mounts = [{"target": "/ckpt", "source": "s3://models/ckpt", "region": None}]
    assert MountsStep(node.layout, "mounts", {"mounts": mounts}).is_intact()


def test_both_sides_write_the_format_that_has_a_fixture():
    assert layout.FORMAT == skylet_client.NODE_FORMAT == int(STORED["format"])


@pytest.mark.parametrize("python_works", [True, False])
def test_the_node_of_a_release_with_a_newer_format_is_refused_and_not_downgraded(node, python_works):
    newer = node.layout.code / "newer"
    shutil.copytree(node.layout.code / "current", newer, ignore=shutil.ignore_patterns("__pycache__"))
    source = newer / "skylet" / "base" / "layout.py"
    source.write_text(source.read_text().replace("\nFORMAT = 1\n", "\nFORMAT = 2\n"))
    (node.layout.root / "format").write_text("2")
    (node.layout.code / "current").unlink()
    (node.layout.code / "current").symlink_to("newer")
    if not python_works:
        (node.layout.code / "python").unlink()
    for node.client.install in (True, False) if python_works else (True,):
        with pytest.raises(NodeError, match=r"has format 2, and this release reads up to 1\. Upgrade"):
            node.client.call(SPEC_READ)
    assert ((node.layout.root / "format").read_text(), os.readlink(node.layout.code / "current")) == ("2", "newer")


def test_upgrades_leave_a_job_its_code_and_delete_the_versions_that_nothing_runs(node, upgrade):
    first = package.version()
    job = node.submit("echo started; until test -e go; do sleep 0.05; done; echo finished")
    node.await_line(job.id, "started")
    (node.layout.code / ".left-by-a-killed-installer").mkdir()
    assert upgrade("second") == {first, "second"}
    assert upgrade("third") == {first, "second", "third"}
    assert upgrade("fourth") == {first, "third", "fourth"}
    (node.workdir / "go").touch()
    job, lines = node.follow(job.id)
    assert (job.status, lines) == ("succeeded", ["started", "finished"])
    wait_until(lambda: not processes.members(node.layout.node_id), "the job's runner to end")
    assert upgrade("fifth") == {"fourth", "fifth"}


def test_a_controller_keeps_the_last_two_versions_of_its_service(tmp_path):
    controller = layout.Layout(tmp_path)
    layout.write_file(controller.halted, "")  # so that no service starts
    for version in ("first", "second", "third"):
        (managed.folder(controller) / "code" / version).mkdir(parents=True)
        managed.install(Call(controller, {"format": 1, "code": version, "env": {}}))
    assert sorted(os.listdir(managed.folder(controller) / "code")) == ["second", "third"]
