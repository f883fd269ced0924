"""The tags' format, which clusters in the field have."""

import json
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._provision import errors, tags
from hypothesis import given, settings
from hypothesis import strategies as st

FORMAT_1 = json.loads((Path(__file__).parents[2] / "fixtures/formats/tags-1.json").read_text())


def test_format_1_is_read():
    node = tags.node_from_tags(FORMAT_1, id="i-1", state="running", position=2)
    assert (node.name, node.gpus, node.price, node.tentative) == ("train-gpu-5", 1, 1.006, False)
    assert node.host_key.startswith("ssh-ed25519 ")
    assert tags.read_connection(FORMAT_1).jump == "me@bastion"
    assert [(group.name, group.count) for group in tags.read_groups(FORMAT_1)] == [("head", 1), ("gpu", 5)]


def test_a_newer_format_is_refused_and_hides_no_other_cluster(bench, aws):
    newer = bench.launch().created
    bench.launch(name="other")
    aws.client("ec2").create_tags(Resources=list(newer), Tags=[{"Key": "muster-format", "Value": "2"}])
    aws.calls.clear()
    for verb in (bench.find, bench.launch, bench.stop, bench.resume, bench.down):
        with pytest.raises(errors.ClusterConflictError, match=r"dev was made by a newer.*Upgrade the collection"):
            verb()
    assert aws.actions(writes_only=True) == []
    listing = bench.list(leftovers=True)
    assert ([cluster.name for cluster in listing.clusters], listing.leftovers) == (["other"], ())
    assert "dev was made by a newer" in listing.notes[0]


@pytest.mark.parametrize("key", sorted(FORMAT_1.keys() - {"muster-cluster"}))
@pytest.mark.parametrize("value", ["", "oops", "[1]", "9-1"])
def test_a_node_whose_tags_were_edited_is_still_listed(key, value):
    edited = {**FORMAT_1, key: value}
    assert tags.node_from_tags(edited, id="i-1", state="running").cluster == "train"
    assert tags.read_connection(edited).jump == (None if key == "muster-connection" else "me@bastion")
    assert len(tags.read_groups(edited)) == (0 if key == "muster-groups" else 2)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.sets(st.integers(0, 60), min_size=1))
def test_indices_survive_their_tag(indices):
    assert tags.parse_indices(tags.format_indices(sorted(indices))) == sorted(indices)


@pytest.mark.parametrize("length", [1, 255, 256, 257, 512])
def test_a_long_value_can_be_overwritten_by_a_shorter(length):
    stored = {**FORMAT_1, **tags.host_key_tags("a" * 900), **tags.host_key_tags("b" * length)}
    assert tags.node_from_tags(stored, id="i-1", state="running").host_key == "b" * length
