import os
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import Output
from ansible_collections.muster.cluster.plugins.plugin_utils._node import outputs
from ansible_collections.muster.cluster.plugins.plugin_utils._node.outputs import fetch_outputs

from tests.job_nodes import FolderNode


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_writers_files_land_in_the_target_and_a_second_fetch_changes_nothing(
    head: FolderNode, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(outputs, "BATCH_BYTES", 4000)
    worker, target = FolderNode(tmp_path / "worker", "test-worker-1", role="worker"), tmp_path / "results"
    head.run("mkdir -p out/deep; seq 2000 > 'out/deep/é big'; : > out/empty; cp /bin/true out/; truncate -s 9 out/true")
    target.mkdir()
    (target / "mine").write_text("kept")

    def fetch() -> bool:
        return fetch_outputs([head.client, worker.client], [Output(str(target), "out")], head.context).changed

    assert fetch()
    assert files_in(target) == {**files_in(head.workdir / "out"), "mine": b"kept"}
    assert os.access(target / "true", os.X_OK)
    assert not fetch()


def test_several_writers_get_a_folder_each(head: FolderNode, tmp_path: Path) -> None:
    worker = FolderNode(tmp_path / "worker", "test-worker-1", role="worker")
    for node in (head, worker):
        (node.layout.home / "score.txt").write_text(node.client.name)
    fetch_outputs([head.client, worker.client], [Output(str(tmp_path / "results"), "~/score.txt")], head.context)
    assert files_in(tmp_path / "results") == {
        "test-head/score.txt": b"test-head",
        "test-worker-1/score.txt": b"test-worker-1",
    }


def test_missing_outputs_and_odd_entries_are_warned_of(head: FolderNode, tmp_path: Path) -> None:
    head.run("mkdir out; mkfifo out/pipe; ln -s . out/loop; ln -s gone out/dangling; echo 1 > a; ln -s ../a out/link")
    wanted = [Output(str(tmp_path / "results"), "out"), Output(str(tmp_path / "none"), "absent")]
    fetch_outputs([head.client], wanted, head.context)
    assert files_in(tmp_path / "results") == {"link": b"1\n"}
    assert "3 entries of out are not files" in head.said[-2]
    assert "No node has files in the output absent" in head.said[-1]


def test_one_failure_does_not_keep_the_rest_from_being_saved(head: FolderNode, tmp_path: Path) -> None:
    (head.workdir / "a").write_text("a")
    (tmp_path / "taken").write_text("a file, not a folder")
    wanted = [Output(str(tmp_path / "taken"), "a"), Output(str(tmp_path / "results"), "a")]
    with pytest.raises(MusterError, match=r"(?s)cannot write .*taken.*still on the nodes"):
        fetch_outputs([head.client], wanted, head.context)
    assert files_in(tmp_path / "results") == {"a": b"a"}


def test_a_name_outside_the_target_is_refused(
    head: FolderNode, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(outputs, "_list", lambda *_: [outputs.RemoteFile("../outside", 0, 0, False)])
    with pytest.raises(MusterError, match="which is outside"):
        fetch_outputs([head.client], [Output(str(tmp_path / "results"), "out")], head.context)
    assert not (tmp_path / "outside").exists()
