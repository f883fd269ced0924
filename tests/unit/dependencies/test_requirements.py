"""What a node is told to install, and what the controller fetches for one with no route."""

import os
import zipfile

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import wheels
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.requirements import Requirements
from skylet.base.errors import SkyletError
from skylet.features.python import choice

from tests.role_runs import write_tree

ARM_NODE = {"version": "3.9.2", "system": "Linux", "machine": "aarch64", "release": "2.31"}


@pytest.mark.parametrize(
    ("has", "asked", "recorded", "expected"),
    [
        ({}, {}, {}, ["ray[default]==2.61.0"]),
        ({"version": "3.10.12"}, {}, {}, ["ray[default]>=2.52,<=2.61.0"]),
        ({}, {}, {"ray": "2.50.0"}, ["ray[default]==2.50.0"]),
        ({}, {}, {"ray": "3.0.0.dev0"}, ["ray[default]==2.61.0"]),
        ({}, {"ray_version": "2.40.0"}, {"ray": "2.50.0"}, ["ray[default]==2.40.0"]),
        ({}, {"requirements": ["ray[tune]==2.9"]}, {}, ["ray[tune]==2.9", "ray[default]"]),
        ({}, {"requirements": ["ray[tune]", "xray==1"]}, {}, ["ray[tune]", "xray==1", "ray[default]==2.61.0"]),
        ({"ray": "2.44.0", "has_dashboard": True, "has_pip": False}, {}, {}, []),
        ({"ray": "2.44.0"}, {}, {}, ["ray[default]==2.44.0"]),
        ({"ray": "2.44.0", "has_dashboard": True}, {"ray_version": "2.61.0"}, {}, ["ray[default]==2.61.0"]),
        ({"version": "3.9.2"}, {"ray_version": "2.51.2"}, {}, ["ray[default]==2.51.2"]),
        ({"version": "3.9.2"}, {}, {"ray": "2.51.2"}, ["ray[default]==2.51.2"]),
        ({"version": "3.9.2", "ray": "2.51.2", "has_dashboard": True}, {}, {}, []),
        ({}, {"requirements": ["ray<3"]}, {}, ["ray<3", "ray[default]>=2.52"]),
        ({"has_pip": False}, {}, {}, ["ray[default]==2.61.0", "pip"]),
    ],
)
def test_which_ray_is_installed(has, asked, recorded, expected):
    assert lines_for(has, asked, recorded) == expected


def lines_for(has, asked, recorded):
    facts = {"executable": "python", "version": "3.12.3", "ray": None, "has_dashboard": False, "has_pip": True, **has}
    hints = {"ray": {"version": "2.61.0", "oldest_python": "3.11", "fallback_python": "3.12"}, "recorded": recorded}
    settings = {"requirements": [], "constraints": [], "ray_version": None, "hints": hints, **asked}
    return choice.requirements(facts, settings)


@pytest.mark.parametrize(
    "line", ["cowsay", "ray", "ray>=2.9", "ray<3", "ray~=2.40", "ray==2.*", "ray<2.53", "ray!=2.9"]
)
def test_a_python_too_old_for_rays_token_is_refused(line):
    with pytest.raises(SkyletError, match=r"Python 3\.9\.2\. Set `python` to a newer one.*set ray\.version"):
        lines_for({"version": "3.9.2"}, {"requirements": [line]}, {})


@pytest.mark.parametrize("line", ["ray==2.51.2", "ray[tune]<2.52", "ray>2,<=2.40", "ray~=2.40.0", "./ray-2.9.0-x.whl"])
def test_an_old_python_may_run_the_ray_that_the_user_pinned(line):
    assert lines_for({"version": "3.9.2"}, {"requirements": [line]}, {}) == [line, "ray[default]"]


def test_a_version_is_matched_by_whole_numbers():
    assert choice.satisfies("3.12.1", "3.12") and not choice.satisfies("3.12.1", "3.1")


def test_included_files_are_folded_in(tmp_path):
    write_tree(tmp_path, {"r.txt": "a  # why\n-r sub/more.txt\nu @ http://x/y#egg=u\n", "c.txt": "a<2\n"})
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/more.txt").write_text("b \\\r\n >=1\r\n--constraint=../c.txt\r\n", encoding="utf-16")
    found = Requirements(["first"])
    found.add_file(tmp_path / "r.txt")
    assert [line.replace(" ", "") for line in found.requirements] == ["first", "a", "b>=1", "u@http://x/y#egg=u"]
    assert found.constraints == ["a<2"]


@pytest.mark.parametrize(("text", "message"), [("-r r.txt", "includes itself"), ("-r gone.txt", r"gone\.txt")])
def test_a_bad_include_is_named(tmp_path, text, message):
    with pytest.raises(MusterError, match=message):
        Requirements().add_file(write_tree(tmp_path, {"r.txt": text}) / "r.txt")


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Makes wheels in the only place where pip may look."""
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(tmp_path)}.items():
        monkeypatch.setenv(f"PIP_{name}", value)

    def add(name, *requires, tag="py3-none-any"):
        with zipfile.ZipFile(tmp_path / f"{name}-1-{tag}.whl", "w") as archive:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1", "Provides-Extra: more"]
            archive.writestr(
                f"{name}-1.dist-info/METADATA", "\n".join(lines + [f"Requires-Dist: {r}" for r in requires])
            )
            archive.writestr(f"{name}-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")

    return add


def test_wheels_are_for_the_nodes_platform_and_python_and_not_for_ours(store, tmp_path):
    store("app", "backport; python_version < '3.10' and extra == 'more'", "unused; extra == 'other'")
    store("backport", "native")
    for machine in ("aarch64", "x86_64"):
        store("native", tag=f"cp39-cp39-manylinux_2_28_{machine}")
    context = Context(run_process, state_dir=tmp_path / "state")
    folder = wheels.fetch(["app[more]", "absent; python_version >= '3.10'"], [], ARM_NODE, context)
    assert sorted(os.listdir(folder)) == [
        "app-1-py3-none-any.whl",
        "backport-1-py3-none-any.whl",
        "native-1-cp39-cp39-manylinux_2_28_aarch64.whl",
    ]
    with pytest.raises(MusterError, match=r"(?s)absent.*Only wheels"):
        wheels.fetch(["absent"], [], ARM_NODE, context)


def test_the_public_index_is_pips_default_and_not_this_machines_setting(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:secret@private.example/simple")

    def without_pips_insides(argv, **options):
        return run_process(["false"] if "-c" in argv else argv, **options)

    found = wheels.public_index(Context(run_process))
    assert found.startswith("https://") and found.endswith("/simple") and "private" not in found
    assert wheels.public_index(Context(without_pips_insides)) == found
