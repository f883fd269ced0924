"""`make smoke-aws CONFIRM=yes`: takes a small cluster through its life in a real AWS account, and deletes it."""

from __future__ import annotations

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
STEP_SECONDS = 1200
INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
NODES = 2
SPEC = {
    "provider": "aws",
    "nodes": NODES,
    "instance_type": "t3.small",  # the smallest with the 2 GiB that Ray and the system need together
    "disk_gb": 16,
    "ray": {"dashboard": False},
    # If this program is killed outright, the cluster deletes itself.
    "autostop": {"idle": "10m", "down": True, "max_lifetime": "1h"},
    "job": {"nodes": "all"},
}
WARNING = f"""\
This starts {NODES} {SPEC["instance_type"]} instances for about ten minutes, in your AWS profile's account.
AWS bills you for them. To go ahead: make smoke-aws CONFIRM=yes"""


class Failed(Exception):
    """A step did not do what it should."""


class SmokeTest:
    def __init__(self, folder: Path) -> None:
        self.name = f"smoke-{secrets.token_hex(4)}"
        self._folder = folder
        self._by_name = {"muster_name": self.name, "muster_provider": "aws"}

    def exercise(self) -> None:
        self.playbook("launch", muster_spec=SPEC, muster_run="echo $MUSTER_NODE_RANK | tee ~/rank")
        self.playbook("stop", expect="stopped")
        self.playbook("start")
        self.playbook("exec", muster_run='test "$(cat ~/rank)" = "$MUSTER_NODE_RANK" && echo "The disk was kept."')
        self.playbook("status")

    def clean_up(self) -> None:
        self.playbook("down", expect="absent")
        listing = self._run("status", {"muster_provider": "aws"})
        left = [cluster for cluster in listing["clusters"] if cluster["name"] == self.name]
        left += [resource for resource in listing["leftovers"] if resource["cluster"] == self.name]
        if left:
            raise Failed(f"down left this behind: {json.dumps(left)}")

    def playbook(self, name: str, expect: str = "up", **variables: Any) -> None:
        status = self._run(name, self._by_name | variables)["clusters"][0]["status"]
        if status != expect:
            raise Failed(f"after {name} the cluster is {status}, and should be {expect}")

    def _run(self, name: str, variables: dict[str, Any]) -> Any:
        result = self._folder / "result.json"
        variables = variables | {"muster_result_file": str(result)}
        argv = ["ansible-playbook", f"playbooks/{name}.yml", "-e", json.dumps(variables)]
        environ = os.environ | {"MUSTER_STATE_DIR": str(self._folder / "state")}
        # In a session of its own, so that a second Ctrl-C cannot reach the clean-up.
        process = subprocess.Popen(argv, cwd=REPOSITORY, env=environ, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            if process.wait(STEP_SECONDS):
                raise Failed(f"{name} failed")
        except subprocess.TimeoutExpired:
            raise Failed(f"{name} took more than {STEP_SECONDS // 60} minutes") from None
        finally:
            _end(process)
        return json.loads(result.read_text())


def _end(process: subprocess.Popen[bytes]) -> None:
    """A launch that went on during the clean-up could make nodes after it."""
    for number in (signal.SIGINT, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                continue


def _ignore_interrupts() -> None:
    # A handler, unlike SIG_IGN, is not inherited.
    for number in INTERRUPTS:
        signal.signal(number, lambda *_: None)


def _interrupt(number: int, _frame: object) -> None:
    _ignore_interrupts()
    raise Failed(f"interrupted by {signal.Signals(number).name}")


def _run_and_clean_up(test: SmokeTest) -> list[str]:
    problems = []
    try:
        for number in INTERRUPTS:
            signal.signal(number, _interrupt)
        test.exercise()
    except Failed as error:
        problems.append(str(error))
    finally:
        _ignore_interrupts()
        try:
            test.clean_up()
        except Failed as error:
            down = f".venv/bin/ansible-playbook playbooks/down.yml -e muster_name={test.name} -e muster_provider=aws"
            problems.append(f"{error}, so {test.name} may still be billed. Delete it with: {down}")
    return problems


def main() -> int:
    if os.environ.get("CONFIRM") != "yes":
        print(WARNING, file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory(prefix="smoke") as folder:
        problems = _run_and_clean_up(SmokeTest(Path(folder)))
    print(
        f"The smoke test failed: {'; '.join(problems)}" if problems else "The smoke test passed, and nothing is left."
    )
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
