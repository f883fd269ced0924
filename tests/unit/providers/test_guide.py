"""The provider of docs/writing-a-provider.md, added to a copy of the collection just as the page says."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
FOLDER = "plugins/module_utils/_providers/toy"
REGISTRY = "plugins/module_utils/_providers/registry.py"
BENCH = "tests/unit/providers/benches/toy.py"
COPIED = ("collections", "docs", "meta", "plugins", "schema", "tools", "tests/unit/providers")
LIBRARY = "ansible_collections.muster.cluster.plugins.module_utils"
# Without the plugins and fixtures of the whole test suite, which would load this checkout's collection.
PYTEST = ("-m", "pytest", "-q", "--noconftest", "--import-mode=importlib", "tests/unit/providers/test_contract.py")


def run(copy, *arguments):
    environ = {
        **os.environ,
        "PYTHONPATH": str(copy / "collections"),
        "ANSIBLE_COLLECTIONS_PATH": str(copy / "collections"),
        "ANSIBLE_HOME": str(copy / "ansible"),
        "MUSTER_STATE_DIR": str(copy / "state"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    done = subprocess.run(
        [sys.executable, *arguments], cwd=copy, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    copy = tmp_path_factory.mktemp("toy")
    for folder in COPIED:
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True)
    shutil.copy(ROOT / "galaxy.yml", copy)
    page = (ROOT / "docs/writing-a-provider.md").read_text()
    files = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL))
    line = files.pop(REGISTRY)
    assert line.count("\n") == 1
    assert {str(Path(name).parent) for name in files.keys() - {BENCH}} == {FOLDER}

    registry = (copy / REGISTRY).read_text()
    (copy / REGISTRY).write_text(registry.replace("\n\nif TYPE_CHECKING:", f"\n{line}\nif TYPE_CHECKING:", 1))
    (copy / FOLDER).mkdir()
    for name, text in {f"{FOLDER}/__init__.py": "", **files}.items():
        (copy / name).write_text(text)
    assert run(copy, "-m", "tools.generate_spec_docs") == (0, "")
    return copy


def test_it_passes_the_conformance_suite(copy):
    collected = run(copy, *PYTEST, "--collect-only")[1]
    assert collected.count("[toy]") == collected.count("[aws]") > 0
    code, output = run(copy, *PYTEST, "-k", "not [aws] and not [scp] and not [local] and not [static]")
    assert code == 0, output
    assert int(re.search(r"(\d+) passed", output)[1]) > collected.count("[toy]")


def test_the_suite_fails_for_a_provider_with_no_bench(copy):
    hidden = (copy / BENCH).rename(copy / "hidden")
    try:
        code, output = run(copy, *PYTEST, "-x", "-k", "[toy]")
    finally:
        hidden.rename(copy / BENCH)
    assert code == 1 and "The provider toy has no bench" in output


def test_its_keys_are_checked_with_their_lines(copy):
    (copy / "bad.yml").write_text("name: a\nprovider: toy\nhead: {toy: {size: hugee, project: p}}\n")
    (copy / "unpaid.yml").write_text("name: a\nprovider: toy\ntoy: {size: large}\n")
    read = f"from {LIBRARY}._spec.inputs import read_inputs; read_inputs({{'muster_file': '%s'}}, '.').resolve()"
    output = run(copy, "-c", read % "bad.yml")[1]
    assert "bad.yml:3: head.toy.size: `hugee` is not one of small, large" in output
    assert "bad.yml:3: head.toy.project: unknown key; it can only be set for the whole cluster" in output
    assert "unpaid.yml:3: toy.project: is needed for large servers" in run(copy, "-c", read % "unpaid.yml")[1]


def test_its_keys_are_in_the_generated_schema(copy):
    keys = json.loads((copy / "schema/cluster.schema.json").read_text())["properties"]
    assert list(keys["toy"]["properties"]) == ["project", "size"]
    assert list(keys["head"]["properties"]["toy"]["properties"]) == ["size"]


def test_it_fails_over_and_gives_each_group_its_size(copy):
    toy = {"toy": {"project": "demo", "size": "large"}, "head": {"toy": {"size": "small"}}}
    spec = {"name": "a", "provider": "toy", "nodes": 3, "regions": ["north", "south"], **toy}
    code = f"""
from {LIBRARY}._base.context import Context
from {LIBRARY}._providers.registry import open_provider
from {LIBRARY}._providers.toy.provider import SERVERS
from {LIBRARY}._provision.launch import launch
from {LIBRARY}._spec.parse import parse_spec
spec, context = parse_spec({spec}), Context(run=None)
launch(open_provider(spec, context), spec, context)
print(sorted((server.region, server.size) for server in SERVERS.values()))
"""
    assert run(copy, "-c", code) == (0, "[('south', 'large'), ('south', 'large'), ('south', 'small')]\n")


def test_ansible_packs_it_into_a_module(copy):
    arguments = json.dumps({"spec": {"name": "a", "provider": "toy", "toy": {"project": "demo", "size": "large"}}})
    # In isolated mode, the module finds only what Ansible has packed with it.
    (copy / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -I "$@"\n')
    (copy / "python").chmod(0o700)
    interpreter = json.dumps({"ansible_python_interpreter": str(copy / "python")})
    task = ("localhost", "-m", "muster.cluster.offers_info", "-a", arguments, "-e", interpreter)
    code, output = run(copy, "-m", "ansible", "adhoc", *task)
    assert code == 0 and '"instance_type": "large"' in output, output
