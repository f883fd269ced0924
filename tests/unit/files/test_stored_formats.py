"""What an earlier release stored about a node's files, container and environment is still understood."""

import json
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.muster.cluster.plugins.plugin_utils._setup.once import key_of
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.sync.hashes import HashCache
from skylet.base.layout import Layout, write_json
from skylet.features.files.ledger import Ledger
from skylet.host.runtime import Runtime

from tests.role_runs import RoleNode, read_tree, write_tree

STORED = json.loads((Path(__file__).parents[2] / "fixtures/formats/node-runtime-1.json").read_text())


def test_a_ledger_still_tells_our_files_from_a_jobs(tmp_path):
    node = RoleNode.in_folder(write_tree(tmp_path, {"src/new.py": "two"}))
    workdir = write_tree(node.home / "workdir", {"old.py": "one", "result": "one"})
    write_json(Ledger.file_for(Layout(node.home), workdir), STORED["ledger"])
    node.apply("file_mounts", workdir="src")
    assert read_tree(workdir) == {"new.py": "two", "result": "one"}


def test_a_container_and_its_environment_still_run_commands(tmp_path):
    layout = Layout(tmp_path)
    for name in ("container.json", "environment.json"):
        write_json(layout.root / name, STORED[name])
    runtime = Runtime(layout)
    assert runtime.versions() == {"python": "3.12.3", "ray": "2.61.0"}
    assert runtime.command(["true"]).argv[:6] == ["sudo", "-n", "/usr/bin/docker", "exec", "-i", "c0ffee"]
    assert "export PATH=/opt/conda/bin:/usr/bin\n" in next((layout.root / "variables").iterdir()).read_text()


def test_remembered_hashes_are_used_unless_their_format_is_newer(tmp_path):
    file = write_tree(tmp_path, {"a": "two"}) / "a"
    status = SimpleNamespace(st_dev=1, st_ino=2, st_size=3, st_mtime_ns=4, st_ctime_ns=5)
    found = []
    for number in (1, 2):
        write_json(tmp_path / "hashes" / f"{key_of('source')}.json", {**STORED["hashes"], "format": number})
        found.append(HashCache(tmp_path, "source").hash_of(str(file), status))
    assert found[0] == STORED["hashes"]["hashes"]["1:2:3:4:5"] != found[1]
