"""The inventory plugin on 1,000 instances over 3 regions: `tests/isolate .venv/bin/python -m benchmarks.inventory`."""

import json
import statistics
import time
from collections import Counter
from contextlib import closing

from ansible_collections.muster.cluster.plugins.module_utils._base.table import format_table

from tests.cloud.aws.api import Aws
from tests.cloud.controller import Controller
from tests.cloud.requirements import exit_unless_isolated
from tests.seeded_clusters import seed_cluster

INSTANCES = 1000
REGIONS = ("us-east-1", "us-west-2", "eu-west-1")
RUNS = 3


def measure(aws: Aws, clusters: int) -> tuple[object, ...]:
    aws.reset()
    for number in range(clusters):
        seed_cluster(aws, f"c{number}", INSTANCES // clusters - 1, REGIONS[number % len(REGIONS)])
    with closing(Controller(aws.environ())) as controller:
        source = {"plugin": "muster.cluster.clusters", "providers": ["aws"], "regions": REGIONS}
        command = ("ansible-inventory", "-i", controller.write("all.muster.yml", source), "--list", "--output=out.json")
        seconds = []
        for _ in range(RUNS):
            aws.calls.clear()
            started = time.monotonic()
            controller.run(*command).ok()
            seconds.append(time.monotonic() - started)
        hosts = json.loads((controller.cwd / "out.json").read_text())["_meta"]["hostvars"]
    calls = ", ".join(f"{count} {action}" for action, count in Counter(aws.actions()).items())
    return clusters, len(hosts), calls, f"{seconds[0]:.1f}", f"{statistics.median(seconds[1:]):.1f}"


def main() -> None:
    exit_unless_isolated()
    with closing(Aws()) as aws:
        rows = [measure(aws, clusters) for clusters in (4, 20)]
    print(format_table(("CLUSTERS", "HOSTS", "API CALLS", "FIRST RUN (s)", "LATER RUNS (s)"), rows))


if __name__ == "__main__":
    main()
