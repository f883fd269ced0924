"""The schema, the reference page, and every sample that a reader may copy."""

import json
import re
import textwrap

import jsonschema
import pytest
import yaml
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.local import check_local_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import spec_to_mapping

from tests.unit.spec.support import HERE, ROOT
from tools import generate_spec_docs

SCHEMA = json.loads(generate_spec_docs.SCHEMA.read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
CLUSTER_FILE = re.compile(r"(\s*#.*\n|---\n)*(name|cluster_name|resources):")


def blocks():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in re.finditer(r"(?ms)^ *```ya?ml\n(.*?)^ *```", text):
            if CLUSTER_FILE.match(block := textwrap.dedent(match[1])):
                line = text.count("\n", 0, match.start()) + 1
                yield pytest.param(block, id=f"{page.relative_to(ROOT)}:{line}")


def examples():
    for path in sorted(ROOT.glob("examples/**/*.y*ml")):
        if CLUSTER_FILE.match(path.read_text(encoding="utf-8")):
            yield pytest.param(path, id=str(path.relative_to(ROOT)))


def assert_fits_the_schema(text, spec):
    VALIDATOR.validate(spec_to_mapping(spec))
    if spec.compat is None:
        VALIDATOR.validate(yaml.safe_load(text))


def test_the_generated_files_are_current():
    advice = "run `python -m tools.generate_spec_docs`"
    assert generate_spec_docs.SCHEMA.read_text() == generate_spec_docs.schema_text(), advice
    assert generate_spec_docs.PAGE.read_text(encoding="utf-8") == generate_spec_docs.page_text(), advice


def test_the_schema_takes_every_key(folder):
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    text = (HERE / "everything.yml").read_text(encoding="utf-8")
    VALIDATOR.validate(yaml.safe_load(text))
    VALIDATOR.validate(spec_to_mapping(folder.load(text)))


@pytest.mark.parametrize(
    "line",
    [
        "nodse: 1",
        "nodes: 0",
        "nodes: few",
        "provider: gcp",
        "spot: maybe",
        "ssh: {usr: a}",
        "workers: {a: {pip: []}}",
        "ports: [{from: 10.0.0.0/8}]",
        "aws: {run_instances: {UserData: x}}",
    ],
)
def test_the_schema_marks_what_the_loader_refuses(folder, line):
    assert not VALIDATOR.is_valid(yaml.safe_load(f"name: a\n{line}"))
    assert folder.refuse(f"name: a\n{line}").startswith("cluster.yml:2: ")


@pytest.mark.parametrize("block", list(blocks()))
def test_samples_in_the_docs_load(folder, block):
    assert_fits_the_schema(block, folder.load(block))


@pytest.mark.parametrize("path", list(examples()))
def test_examples_load_and_have_their_files(path):
    spec = read_inputs({"muster_file": path}, ROOT).resolve()
    check_local_inputs(spec, ["workdir", "requirements", "file_mounts", "setup_inputs"])
    assert_fits_the_schema(path.read_text(encoding="utf-8"), spec)
