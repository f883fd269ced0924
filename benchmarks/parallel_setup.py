"""What `setup: sleep 60` adds to a launch of 16 nodes at Ansible's five forks. Five at a time would take 240 s.

Both launches are of a cluster that is up, so the noise of 16 installations on one machine is in neither.
Run it as root: `tests/isolate .venv/bin/python -m benchmarks.parallel_setup [NODES [SECONDS]]`.
"""

from __future__ import annotations

import sys

from benchmarks.harness import stand_in_wheel
from benchmarks.resync import SPEC, timed_launch
from tests.cloud.cloud import Cloud
from tests.cloud.requirements import exit_unless_isolated


def main(nodes: int = 16, seconds: int = 60) -> None:
    with Cloud() as cloud:
        # Setup does not involve Ray, and 16 real ones would keep two cores busy.
        spec = {**SPEC, "nodes": nodes, "pip": [stand_in_wheel.requirement(cloud)]}
        controller = cloud.controller()
        print(f"Cold launch of {nodes} nodes: {timed_launch(controller, spec):.1f} s", flush=True)
        without = timed_launch(controller, spec)
        with_setup = timed_launch(controller, {**spec, "setup": f"sleep {seconds}"})
    print(f"Launch again, no setup: {without:.1f} s")
    print(f"`sleep {seconds}` adds {with_setup - without:.1f} s (limit {seconds + 10} s)")


if __name__ == "__main__":
    exit_unless_isolated()
    main(*map(int, sys.argv[1:]))
