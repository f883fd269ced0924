import threading

import pytest

from tests.seeded_clusters import seed_cluster
from tests.unit.access.ansible_cli import unwrapped

pytestmark = pytest.mark.cores("oldest", "newest")


def task(module, check_mode=False, **options):
    return {f"muster.cluster.{module}": options, "check_mode": check_mode}


@pytest.mark.slow
def test_a_local_clusters_whole_life(ansible):
    ansible.write("demo.yml", {"name": "demo", "nodes": 2})
    results = ansible.results(
        task("cluster", file="demo.yml", check_mode=True),
        task("cluster", file="demo.yml"),
        task("cluster", spec="{name: demo, nodes: 2}"),
        task("cluster", name="demo", spec={"nodes": 1}),
        task("cluster", name="demo", state="absent", check_mode=True),
        task("cluster", name="demo", state="stopped"),
        task("wait_for_ssh", name="demo"),
        task("cluster", name="demo"),
        task("cluster_info"),
        task("cluster", name="demo", state="absent"),
        task("cluster", name="demo", provider="local", state="absent"),
        task("cluster", name="demo", state="absent"),
    )
    planned, made, again, shrunk, would_go, stopped, waited, resumed, listed, gone, still_gone, unknown = results
    assert [result for result in results if result.get("failed")] == [shrunk, waited, unknown]
    assert (planned["changed"], planned["cluster"]["status"]) == (True, "planned")
    assert (made["changed"], len(made["created"]), made["cluster"]["status"]) == (True, 2, "up")
    assert [host["name"] for host in made["hosts"]] == ["demo-head", "demo-worker-1"]
    assert {key for key in made["hosts"][0] if not key.startswith("ansible_")} == {"name", "groups", "muster_host"}
    assert not again["changed"]
    assert shrunk["failure"]["guard"] == "shrink"
    assert sorted(would_go["removed"]) == sorted(made["created"])
    assert stopped["cluster"]["status"] == "stopped"
    assert "demo-head is stopped" in waited["msg"]
    assert sorted(resumed["resumed"]) == sorted(made["created"])
    assert listed["clusters"] == [resumed["cluster"]]
    assert (gone["changed"], gone["cluster"]["status"], still_gone["changed"]) == (True, "absent", False)
    assert "add muster_provider" in unknown["msg"]


def test_without_boto3_only_aws_fails_and_with_ansibles_message(ansible):
    ansible.write("hidden/sitecustomize.py", "import sys\nsys.modules['boto3'] = sys.modules['botocore'] = None\n")
    ansible.environ["PYTHONPATH"] = str(ansible.cwd / "hidden")
    local, aws = ansible.results(task("cluster", spec={"name": "a"}), task("cluster_info", provider="aws"))
    assert local["cluster"]["status"] == "up"
    assert aws["msg"].startswith("Failed to import the required Python library (boto3) on ")
    run = ansible.list_inventory(ansible.source(providers=["aws"])).failed()
    assert "Failed to import the required Python library (boto3)" in unwrapped(run)


def test_offers_and_refusals_create_nothing(ansible, aws):
    ansible.environ |= {"AWX_PRIVATE_DATA_DIR": "/runner", "MUSTER_STATE_DIR": ""}
    offers, typo, keyless = ansible.results(
        task("offers_info", provider="aws", spec={"cpus": "4+"}),
        task("cluster", name="a", provider="aws", spec={"nodez": 2}),
        task("cluster", name="a", provider="aws", spec={"nodes": 2}),
    )
    prices = [offer["price"] for offer in offers["offers"]]
    assert prices and prices == sorted(prices)
    assert all(offer["cpus"] >= 4 for offer in offers["offers"])
    assert offers["offers"][0]["instance_type"] in offers["table"][1]
    assert "nodez" in typo["msg"]
    assert "Attach a Machine credential" in keyless["msg"]
    assert aws.actions(writes_only=True) == []


def test_progress_shows_while_the_module_runs(ansible, aws):
    """Its output is a file, to which Ansible by itself writes only between tasks."""
    seed_cluster(aws, "train", workers=0)
    aws.clock.advance(60)
    seen, waits = threading.Event(), []
    aws.hook(lambda _call: waits.append(seen.wait(50)), "StopInstances")
    run = ansible.start_tasks(task("cluster", name="train", provider="aws", state="stopped"))
    run.wait_for("Stopping train-head")
    seen.set()
    run.ok()
    assert waits == [True]
