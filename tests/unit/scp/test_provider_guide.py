"""The example in docs/writing-a-provider.md does what the page says."""

import re
from pathlib import Path
from typing import Any

from ansible_collections.muster.cluster.plugins.module_utils._provision.launch import launch
from ansible_collections.muster.cluster.plugins.module_utils._provision.lifecycle import resume, stop
from ansible_collections.muster.cluster.plugins.module_utils._provision.teardown import terminate
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ClusterSpec

from tests.cloud.scp.bench import Bench

GUIDE = Path(__file__).parents[3] / "docs" / "writing-a-provider.md"
PROVIDERS = "ansible_collections.muster.cluster.plugins.module_utils._providers"


def test_the_example_fails_over_stops_resumes_and_leaves_nothing(bench: Bench) -> None:
    (code,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    module: dict[str, Any] = {"__name__": f"{PROVIDERS}.toy.provider", "__package__": f"{PROVIDERS}.toy"}
    exec(code, module)
    spec = ClusterSpec("train", "toy", nodes=3, regions=("north", "south"))
    arguments = (module["ToyProvider"](spec, bench.context), spec, bench.context)

    cluster = launch(*arguments).cluster
    assert [node.name for node in cluster.nodes] == ["train-head", "train-worker-1", "train-worker-2"]
    assert [server["region"] for server in module["SERVERS"].values()] == ["south"] * 3
    assert not launch(*arguments).changed
    assert stop(*arguments).cluster.status == "stopped"
    assert resume(*arguments).cluster.status == "up"
    terminate(*arguments)
    assert module["SERVERS"] == {}
