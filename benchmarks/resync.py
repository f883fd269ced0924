"""What an unchanged workdir of 20,000 files adds to a launch of four nodes, over SSH, at Ansible's five forks.

Run it as root: `tests/isolate .venv/bin/python -m benchmarks.resync [FILES]`.
"""

from __future__ import annotations

import random
import statistics
import sys
import time
from typing import Any

from tests.cloud.cloud import Cloud
from tests.cloud.controller import Controller
from tests.cloud.requirements import exit_unless_isolated

SPEC = {"name": "bench", "provider": "aws", "nodes": 4, "ray": {"dashboard": False, "object_store_gb": 0.1}}
REPEATS = 3


def timed_launch(controller: Controller, spec: dict[str, Any]) -> float:
    began = time.monotonic()
    controller.playbook("launch", muster_spec=spec).ok()
    return time.monotonic() - began


def main(files: int) -> None:
    chance = random.Random(0)
    with Cloud() as cloud:
        controller = cloud.controller()
        for number in range(files):
            controller.write(f"project/{number // 1000}/{number // 50}/{number}.py", chance.randbytes(1000).hex())
        controller.write("project/.gitignore", "*.pyc\n/build/\n")
        with_files = {**SPEC, "workdir": "project"}
        timed_launch(controller, SPEC)
        first = timed_launch(controller, with_files)
        pairs = [(timed_launch(controller, SPEC), timed_launch(controller, with_files)) for _ in range(REPEATS)]
        without, unchanged = (statistics.median(times) for times in zip(*pairs, strict=True))
        controller.write("project/0/0/0.py", "changed")
        one_changed = timed_launch(controller, with_files)
    print(f"Launch again, no workdir:          {without:5.1f} s")
    print(f"First sync of {files} files:  {first - without:+9.1f} s")
    print(f"Unchanged workdir (limit 3 s):     {unchanged - without:+5.1f} s")
    print(f"One file changed:                  {one_changed - without:+5.1f} s")


if __name__ == "__main__":
    exit_unless_isolated()
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
