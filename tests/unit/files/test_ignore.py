"""Which files of a folder are sent."""

import os
import random
import subprocess

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.sync import hashes
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.sync.scan import Selection, scan

from tests.role_runs import write_tree

NAMES = ("a", "b", "ab", "a.py", "b.log", "data", "x y", "#c", "!d", "[e]", "éa", "1")
PARTS = (
    *NAMES,
    "*",
    "**",
    "*.py",
    "*.log",
    "?",
    "a*",
    "[ab]",
    "[!a]",
    "[a-c]*",
    "[[:digit:]]",
    r"\#c",
    r"\!d",
    "[z-a]",
)


def context_with(state_dir):
    return Context(run_process, state_dir=state_dir)


def files_of(folder, state=None, **options):
    selection = Selection(str(folder), **{"ignore_files": [".musterignore"], "git": "always", **options})
    found = scan(selection, context_with((state or folder.parent) / "state"))
    return sorted(path for path, signature in found.manifest.items() if signature != "d")


def random_patterns(chance):
    def pattern():
        body = "/".join(chance.choices(PARTS, k=chance.choice((1, 1, 2, 3))))
        return chance.choice(("", "", "!")) + chance.choice(("", "", "/")) + body + chance.choice(("", "", "/", "  "))

    return "\n".join(pattern() for _ in range(chance.randint(1, 6))) + "\n"


def test_patterns_mean_what_they_mean_to_git(tmp_path):
    chance, project = random.Random(5), tmp_path / "project"
    folders = ["", "data/", "a/", "a/b/", "a/b/data/", "x y/"]
    write_tree(project, {f + n: "" for f in folders for n in NAMES if f"{f}{n}/" not in folders})
    git = ["git", "-C", project, "-c", f"core.excludesFile={os.devnull}"]
    subprocess.run([*git, "init", "-q"], check=True)
    for _ in range(150):
        ignores = {".gitignore": random_patterns(chance), "a/.gitignore": random_patterns(chance)}
        write_tree(project, ignores)
        listed = subprocess.check_output([*git, "ls-files", "-z", "--others", "--exclude-standard"], text=True)
        sent = sorted(filter(None, listed.split("\0")))
        assert files_of(project) == sent, ignores
        # So is a workdir deep in the repository, unless git ignores all of it.
        if subprocess.call([*git, "check-ignore", "-q", "a/b"]):
            assert files_of(project / "a/b", state=tmp_path) == [name[4:] for name in sent if name.startswith("a/b/")]


def test_our_ignore_file_adds_to_gits(tmp_path):
    files = {".gitignore": "data/\n", ".musterignore": "\ufeff*.log\r\n", "data/x": "", "a.log": "", ".git/HEAD": ""}
    assert files_of(write_tree(tmp_path / "p", files)) == [".gitignore", ".musterignore"]


def test_the_git_folder_can_be_asked_for(tmp_path):
    assert ".git/HEAD" in files_of(write_tree(tmp_path / "p", {".musterignore": "!.git\n", ".git/HEAD": ""}))


def test_exclude_goes_before_any_ignore_file(tmp_path):
    project = write_tree(tmp_path / "p", {".gitignore": "!*.bin\n", "a.bin": "", "b": ""})
    assert files_of(project, exclude=["*.bin"]) == [".gitignore", "b"]


def test_the_state_folder_and_special_files_are_left_out(tmp_path):
    project = write_tree(tmp_path / "p", {"a": "", "state/key": ""})
    os.mkfifo(project / "pipe")
    found = scan(Selection(str(project)), context_with(project / "state"))
    assert list(found.manifest) == ["", "a"]
    assert found.left_out == {"not a file": ["pipe"], "muster's state": ["state/"]}
    with pytest.raises(MusterError, match="neither a file nor a folder"):
        scan(Selection(str(project / "pipe")), context_with(project / "state"))


def test_following_links_does_not_go_round_in_circles(tmp_path):
    write_tree(tmp_path, {"p/a": "", "outside/b": ""})
    (tmp_path / "p/out").symlink_to("../outside")
    (tmp_path / "outside/again").symlink_to(".")
    (tmp_path / "outside/up").symlink_to("..")
    assert files_of(tmp_path / "p", follow_links=True) == ["a", "out/b"]


def test_an_unchanged_file_is_read_once_and_a_disguised_change_is_seen(tmp_path, monkeypatch):
    project, read = write_tree(tmp_path / "p", {"a": "one"}), []
    real = hashes.hash_file
    monkeypatch.setattr(hashes, "_SETTLE_NS", -(10**9))
    monkeypatch.setattr(hashes, "hash_file", lambda path: read.append(path) or real(path))
    first = [scan(Selection(str(project)), context_with(tmp_path / "state")).manifest for _ in range(2)]
    assert first[0] == first[1] and len(read) == 1

    before = (project / "a").stat()
    while (project / "a").stat().st_ctime_ns == before.st_ctime_ns:
        (project / "a").write_text("two")
        os.utime(project / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scan(Selection(str(project)), context_with(tmp_path / "state")).manifest != first[0]
