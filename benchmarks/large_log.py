"""The control machine's memory while a job's log of 1 GB is followed, downloaded, and read again after it was pruned.

Run it as root: `tests/isolate .venv/bin/python -m benchmarks.large_log [MEGABYTES]`. It needs 5 GB of disk.
"""

from __future__ import annotations

import json
import sys
from contextlib import closing
from pathlib import Path

from benchmarks.harness.machine import Machine, failure
from tests.cloud.cloud import Cloud
from tests.cloud.controller import REPOSITORY, Run
from tests.cloud.requirements import exit_unless_isolated

SPEC = {"name": "bench", "provider": "aws", "ray": {"dashboard": False, "object_store_gb": 0.1}}
LINE = "x" * 99
LIMIT_MB = 200
SECONDS = 3600


def measure(machine: Machine, what: str, playbook: str, **variables: object) -> Path:
    """Returns the file with the playbook's output."""
    given = json.dumps({f"muster_{name}": value for name, value in variables.items()})
    output = machine.home.with_name("output.log")
    with machine.sampling_memory() as samples:
        argv = ["ansible-playbook", str(REPOSITORY / "playbooks" / f"{playbook}.yml"), "-e", given]
        run = Run(argv, machine.environ, machine.controller.cwd, output)
        if run.process.wait(SECONDS):
            raise failure(run, "failed")
    print(f"{what}: at most {max(samples):.0f} MB (limit {LIMIT_MB})", flush=True)
    return output


def count_lines(path: Path) -> int:
    with path.open() as file:
        return sum(line == LINE + "\n" for line in file)


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise SystemExit(f"{what}: {found}, and not {wanted}")


def main(megabytes: int) -> None:
    lines = megabytes * 10**6 // (len(LINE) + 1)
    script = f"yes {LINE} | head -n {lines}"
    with Cloud() as cloud, closing(Machine(cloud, Path(sys.prefix))) as machine:
        shown = measure(machine, "Launch, following the job", "launch", spec={**SPEC, "run": script})
        expect(count_lines(shown), lines, "Lines shown")
        shown.unlink()
        measure(machine, "Download", "logs", name="bench", log_dir="saved")
        expect(count_lines(machine.controller.cwd / "saved/job-1.log"), lines, "Lines saved")
        (machine.controller.cwd / "saved/job-1.log").unlink()

        # Further jobs of this size would take the node's logs past their bound. A lower bound spares the disk.
        head = cloud.host(cloud.aws.instances("running")[0].id)
        program = "from skylet.base import layout; from skylet.host import pruning; "
        program += "pruning.ALL_JOB_LOGS_LIMIT = 1 << 20; "
        program += "pruning.prune_logs(layout.Layout.of_this_node())"
        head.run(f"cd .muster/node/code/current && python3 -B -c '{program}'")
        shown = measure(machine, "Show it, pruned", "logs", name="bench")
        expect("bytes of this log were pruned here" in shown.read_text(), True, "It says that it was pruned")
        kept = sum(path.stat().st_size for path in machine.home.glob(".local/state/muster/logs/*/*"))
        print(f"The launch's own log: {kept / 1e6:.0f} MB")


if __name__ == "__main__":
    exit_unless_isolated()
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
