"""Seeded damage to real files: the answer is a spec that converts, or a refusal, and never a traceback."""

import copy
import os
import random

import pytest
import yaml
from ansible_collections.muster.cluster.plugins.module_utils._spec.errors import SpecError
from ansible_collections.muster.cluster.plugins.module_utils._spec.inputs import read_inputs
from ansible_collections.muster.cluster.plugins.module_utils._spec.variables import KNOWN

from tests.unit.spec.support import HERE, assert_converts

ROUNDS = int(os.environ.get("SPEC_PROPERTY_ROUNDS", "100"))
RAY_LOCAL = """
cluster_name: a
min_workers: 1
auth: {ssh_user: me}
provider: {type: local, head_ip: 10.0.0.1, external_head_ip: 203.0.113.7, worker_ips: [10.0.0.2, 10.0.0.3]}
"""
ALTERNATIVES = """
resources:
  image_id: {us-east-1: ami-1}
  any_of: [{infra: aws/us-east-1, accelerators: T4}, {cloud: aws, accelerators: [L4]}, {cloud: gcp}]
workdir: {url: "https://example.org/r.git", ref: main}
file_mounts: {/a: {name: bucket, store: s3, mode: MOUNT}}
"""
STATIC = "name: a\nprovider: static\nhosts: [a, {address: b, port: 2, internal_ip: 10.0.0.2}]\nworkdir: {url: x}"
SAMPLES = {name: (HERE / f"{name}.yml").read_text() for name in ("everything", "ray_aws", "skypilot")}
SAMPLES |= {"ray_local": RAY_LOCAL, "alternatives": ALTERNATIVES, "static": STATIC}
ODD = [
    *(None, True, False, 0, -1, 3, 3.1, 1e-9, 1e300, float("inf"), float("nan"), 10**40),
    *(
        "",
        " ",
        "none",
        "off",
        "all",
        "any",
        "x",
        "a b",
        "a: b",
        "a=b",
        "[",
        "{}",
        "[]",
        "- x",
        "#",
        "'",
        "\\",
        "~",
        "/",
    ),
    *("+", ":", "²", "٣", "é", "a\nb", "a\0b", "$X", "{{ x }}", "9" * 5000, "s3://", "docker:", "0.0001", "[[a]]"),
    *([], {}, [None], [[]], [{}], ["x", 1], [["x"]], {"x": None}, {"": 1}, {"x": {"y": []}}, {"nodes": 2}, [{"x": 1}]),
]
NOISE = [bytes([byte]) for byte in b"\t\n\r :-#&*!|>'\"%@`{}[],?\\\x00\xff"] + [b"<<: ", b"---\n", b"\xe2\x80\xa8"]


def outcome(variables, cwd):
    try:
        spec = read_inputs(variables, cwd).resolve()
    except SpecError as error:
        assert all(error.problems)
        return "refused"
    assert_converts(spec)
    return "loaded"


def slots(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], (dict, list)):
            yield from slots(tree[key])


@pytest.mark.parametrize("sample", SAMPLES)
def test_damaged_bytes(tmp_path, sample):
    chance, seen = random.Random(sample), set()
    for _ in range(ROUNDS):
        data = SAMPLES[sample].encode()
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data = data[:at] + chance.choice(NOISE) + data[at + chance.choice([0, 1, 8]) :]
        (tmp_path / "c.yml").write_bytes(data)
        seen.add(outcome({"muster_file": "c.yml"}, tmp_path))
    assert "refused" in seen


@pytest.mark.parametrize("sample", SAMPLES)
def test_odd_values_in_every_place(tmp_path, sample):
    chance, seen, original = random.Random(sample), set(), yaml.safe_load(SAMPLES[sample])
    for _ in range(ROUNDS):
        tree = copy.deepcopy(original)
        container, key = chance.choice(list(slots(tree)))
        container[key] = chance.choice(ODD)
        overrides = chance.choice([{}, {}, {"muster_provider": "local"}, {"muster_nodes": 2}])
        seen.add(outcome({"muster_spec": tree, "muster_name": "a", **overrides}, tmp_path))
    assert seen == {"loaded", "refused"}


@pytest.mark.parametrize("sample", ["static", "ray_local", "alternatives"])
def test_odd_variables(tmp_path, sample):
    (tmp_path / "c.yml").write_text(SAMPLES[sample])
    chance, seen = random.Random(sample), set()
    for _ in range(ROUNDS * 2):
        variables = {"muster_file": "c.yml", f"muster_{chance.choice(KNOWN)}": chance.choice(ODD)}
        seen.add(outcome(variables, tmp_path))
    assert seen == {"loaded", "refused"}
