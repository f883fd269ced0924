"""The role file_mounts with local sources, against the real skylet in a folder."""

import os
import shutil
import subprocess

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.sync import local, send
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.sync.local import read_local

from tests.role_runs import RoleNode, read_tree, write_tree


@pytest.fixture
def node(tmp_path):
    return RoleNode.in_folder(tmp_path)


@pytest.fixture
def project(tmp_path):
    return write_tree(tmp_path / "src", {"a.py": "a", "pkg/b.py": "b"})


def sync(node, **keys):
    return node.apply("file_mounts", **{"workdir": "src", **keys})


def test_a_trailing_slash_makes_no_difference_and_nor_does_a_rerun(node, project):
    mounts = {"~/one": "src", "~/two": "src/", "~/three/": "src", "~/four/": "src/", "~/deep/er.py": "src/a.py"}
    assert node.apply("file_mounts", file_mounts=mounts).changed
    assert not node.apply("file_mounts", file_mounts=mounts).changed
    for name in ("one", "two", "three", "four"):
        assert read_tree(node.home / name) == read_tree(project)
    assert (node.home / "deep/er.py").read_text() == "a"


def test_only_differences_are_sent(node, project):
    (project / "big").write_bytes(os.urandom(1 << 20))
    assert sync(node).bytes_sent > 1 << 20
    assert not node.pending("file_mounts", workdir="src")
    assert node.outcome.calls == ["steps_check"]

    write_tree(project, {"a.py": "new"})
    (project / "pkg/b.py").chmod(0o755)
    assert sync(node).bytes_sent < 10_000
    assert (node.home / "workdir/a.py").read_text() == "new"
    assert os.access(node.home / "workdir/pkg/b.py", os.X_OK)


def test_another_checkout_of_the_same_files_changes_nothing(node, project, tmp_path):
    sync(node)
    shutil.copytree(project, tmp_path / "clone", copy_function=shutil.copy)
    assert not node.pending("file_mounts", workdir="clone")


def test_what_the_user_deletes_goes_and_what_a_job_wrote_stays(node, project):
    write_tree(project, {"gone/x": "x", "edited": "ours"})
    sync(node)
    write_tree(node.home / "workdir", {"pkg/result": "job", "edited": "job"})
    for folder in ("pkg", "gone"):
        shutil.rmtree(project / folder)
    (project / "edited").unlink()
    assert sync(node).changed
    assert read_tree(node.home / "workdir") == {"a.py": "a", "edited": "job", "pkg/result": "job"}
    assert not (node.home / "workdir/gone").exists()


def test_a_jobs_change_to_our_file_stays_until_the_source_changes_and_is_then_set_aside(node, project):
    sync(node)
    write_tree(node.home / "workdir", {"a.py": "job"})
    write_tree(project, {"other": ""})
    assert "kept the node's own changes" in sync(node).text
    assert (node.home / "workdir/a.py").read_text() == "job"

    write_tree(project, {"a.py": "newer"})
    assert "WARNING node: replaced" in sync(node).text
    assert (node.home / "workdir/a.py").read_text() == "newer"
    assert list(read_tree(node.home / ".muster/replaced").values()) == ["job"]


def test_a_file_that_vanished_from_the_node_comes_back(node, project):
    sync(node)
    (node.home / "workdir/pkg/b.py").unlink()
    assert node.pending("file_mounts", workdir="src") == {"files"}
    assert sync(node).changed
    assert read_tree(node.home / "workdir") == read_tree(project)


def test_a_link_to_outside_is_named_can_be_followed_and_never_costs_output(node, project, tmp_path):
    (project / "out").symlink_to(write_tree(tmp_path / "elsewhere", {"x": "x"}))
    warning = sync(node).text
    assert f"out -> {tmp_path / 'elsewhere'}" in warning and "follow_links" in warning

    (node.home / "workdir/out").unlink()
    write_tree(node.home / "workdir", {"out/result": "job"})
    write_tree(project, {"a.py": "new"})
    assert "did not replace the folder" in sync(node).text
    assert read_tree(node.home / "workdir") == {"a.py": "new", "out/result": "job", "pkg/b.py": "b"}

    assert "WARNING" not in sync(node, follow_links=True).text
    assert read_tree(node.home / "workdir/out") == {"result": "job", "x": "x"}


def test_a_link_that_becomes_a_folder_is_not_written_through(node, project, tmp_path):
    outside = write_tree(tmp_path / "elsewhere", {"x": "theirs"})
    (project / "out").symlink_to(outside)
    sync(node)
    (project / "out").unlink()
    write_tree(project, {"out/x": "ours"})
    sync(node)
    assert read_tree(outside) == {"x": "theirs"}
    assert read_tree(node.home / "workdir/out") == {"x": "ours"}


def test_links_within_the_tree_work_wherever_it_lies(node, project):
    (project / "relative").symlink_to("pkg/b.py")
    (project / "pkg/absolute").symlink_to(project / "a.py")
    assert "WARNING" not in sync(node).text
    assert os.readlink(node.home / "workdir/relative") == "pkg/b.py"
    assert os.readlink(node.home / "workdir/pkg/absolute") == "../a.py"


def test_files_and_folders_can_change_places(node, project):
    sync(node)
    (project / "a.py").unlink()
    shutil.rmtree(project / "pkg")
    write_tree(project, {"a.py/inner": "1", "pkg": "2"})
    assert "WARNING" not in sync(node).text
    assert read_tree(node.home / "workdir") == read_tree(project)


def test_what_is_ignored_is_reported_and_an_explicit_mount_wins(node, project):
    write_tree(project, {".gitignore": "data/\n", "data/rows": "1"})
    assert "workdir: left out data/ (.gitignore)" in sync(node).text
    assert not (node.home / "workdir/data").exists()
    assert "left out" not in sync(node, file_mounts={"~/workdir/data": "src/data"}).text
    assert node.job("cat data/rows") == "1"


def test_odd_names_and_files_larger_than_a_call_arrive_whole(node, project, monkeypatch):
    monkeypatch.setattr(send, "CHUNK_BYTES", 40_000)
    contents = {"a b\n{{ c }}$(d)": b"1", os.fsdecode(b"\xff\xfe"): b"2", "-é": b"", "big": os.urandom(100_000)}
    for name, data in contents.items():
        (project / name).write_bytes(data)
    (project / "empty").mkdir()
    assert sync(node).calls.count("files_put") == 3
    assert {name: (node.home / "workdir" / name).read_bytes() for name in contents} == contents
    assert (node.home / "workdir/empty").is_dir()


def test_an_interrupted_sync_leaves_no_half_file_and_the_next_converges(node, project, monkeypatch):
    sync(node)
    write_tree(project, {"a.py": "interim", "pkg/b.py": "x" * 100})
    reads = []

    def read_once(root, pieces):
        reads.append(pieces)
        if len(reads) > 1:
            raise MusterError("killed")
        return read_local(root, pieces)

    with monkeypatch.context() as patch, pytest.raises(MusterError, match="killed"):
        patch.setattr(send, "CHUNK_BYTES", 50)
        patch.setattr(local, "read_local", read_once)
        sync(node)
    assert (node.home / "workdir/pkg/b.py").read_text() == "b"

    write_tree(project, {"a.py": "a", "pkg/b.py": "b"})
    assert "WARNING" not in sync(node).text
    assert read_tree(node.home / "workdir") == read_tree(project)


def test_a_file_that_changes_while_it_is_sent_is_refused(node, project, monkeypatch):
    def read_after_an_edit(root, pieces):
        write_tree(project, {"a.py": "z"})
        return read_local(root, pieces)

    monkeypatch.setattr(local, "read_local", read_after_an_edit)
    with pytest.raises(MusterError, match=r"a\.py changed on the control machine"):
        sync(node)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"file_mounts": {"~/x": "missing"}}, "does not exist"),
        ({"file_mounts": {"~/.muster": "src/a.py"}}, "is a folder|muster"),
        ({"file_mounts": {"~/workdir": "src"}}, "workdir"),
        ({"file_mounts": {"~/e": "efs://fs-0123abcd"}}, "region"),
    ],
)
def test_bad_mounts_are_refused(node, project, keys, message):
    with pytest.raises(MusterError, match=message):
        sync(node, **keys)


def test_a_local_node_refuses_a_target_outside_its_home(node, project, tmp_path):
    with pytest.raises(MusterError, match="outside the local node's home"):
        node.apply("file_mounts", file_mounts={str(tmp_path / "other"): "src"})
    assert not (tmp_path / "other").exists()


def test_a_new_node_gets_the_heads_files_when_the_controller_has_none(node, project, tmp_path):
    sync(node, file_mounts={"~/one": "src/a.py"})
    write_tree(node.home / "workdir", {"a.py": "edited", "result": "job"})
    shutil.rmtree(project)
    worker = RoleNode.in_folder(tmp_path, "worker")
    worker.peers = {"node": node}
    keys = {"file_mounts": {"~/one": "src/a.py"}, "from_host": "node"}
    assert sync(worker, **keys).changed
    assert read_tree(worker.home / "workdir") == {"a.py": "edited", "pkg/b.py": "b"}
    assert (worker.home / "one").read_text() == "a"
    assert not sync(worker, **keys).changed and not sync(node, **keys).changed


@pytest.mark.parametrize("adopted", [False, True])
def test_skypilots_workdir_is_ours(node, project, adopted):
    write_tree(node.home, {"sky_workdir/old": "old"} if adopted else {})
    write_tree(project, {".skyignore": "pkg\n"})
    sync(node, compat="skypilot", file_mounts={"~/sky_workdir/extra": "src/a.py"})
    assert (node.home / "sky_workdir").samefile(node.home / "workdir")
    assert set(os.listdir(node.home / "sky_workdir")) == {".skyignore", "a.py", "extra", *["old"] * adopted}


def test_a_git_workdir_follows_its_ref(node, project):
    def git(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
        return subprocess.check_output(["git", "-C", project, *identity, *arguments], text=True).strip()

    def commit(files):
        write_tree(project, files)
        git("add", "--force", ".")
        git("commit", "-qm", "change")
        return git("rev-parse", "HEAD")

    git("init", "-q")
    first = commit({".gitignore": "*.py\n"})
    assert first[:12] in sync(node, workdir={"url": project.as_uri()}).text
    assert read_tree(node.home / "workdir") == {".gitignore": "*.py\n", "a.py": "a", "pkg/b.py": "b"}
    commit({"a.py": "second"})
    sync(node, workdir={"url": project.as_uri()})
    assert node.job("cat a.py") == "second"
    sync(node, workdir={"url": project.as_uri(), "ref": first[:10]})
    assert node.job("cat a.py") == "a"
    with pytest.raises(MusterError, match="Cannot check out nothing of file://"):
        sync(node, workdir={"url": project.as_uri(), "ref": "nothing"})
