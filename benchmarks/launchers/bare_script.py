"""The least that gives a Ray cluster: one RunInstances, then on all hosts at once wait for SSH, install, `ray start`.

It checks nothing, tags nothing and recovers from nothing. Usage: bare_script.py SETTINGS launch|stop|resume
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import boto3

POLL_SECONDS, PATIENCE = 0.2, 300
SSH_OPTIONS = ("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "ConnectTimeout=1")


def main(settings: dict[str, Any], step: str) -> None:
    ec2, id_file = boto3.client("ec2"), Path("instance-ids")
    if step == "launch":
        id_file.write_text(" ".join(each["InstanceId"] for each in ec2.run_instances(**settings["order"])["Instances"]))
    ids = id_file.read_text().split()
    if step == "stop":
        ec2.stop_instances(InstanceIds=ids)
        return
    if step == "resume":
        ec2.start_instances(InstanceIds=ids)
    instances = poll(lambda: all_running(ec2, ids))
    first = settings["install"] if step == "launch" else "true"
    head = instances[0]["PrivateIpAddress"]
    # Ray's own wait for the head looks only every few seconds.
    worker = (
        f"until (: </dev/tcp/{head}/6379) 2>/dev/null; do sleep 0.1; done; ~/venv/bin/ray start --address={head}:6379"
    )
    starts = [f"~/venv/bin/ray start --head --disable-usage-stats --include-dashboard={settings['dashboard']}"]
    starts += [worker] * (len(ids) - 1)

    def bring_up(instance: dict[str, Any], start: str) -> None:
        login = f"ubuntu@{instance['PublicIpAddress']}"
        ssh = ["ssh", "-i", settings["key_file"], *(f"-o{option}" for option in SSH_OPTIONS), login]
        poll(lambda: subprocess.run([*ssh, "true"], capture_output=True).returncode == 0)
        subprocess.run([*ssh, f"{first} && {start}"], check=True, timeout=PATIENCE)

    with ThreadPoolExecutor(len(ids)) as pool:
        list(pool.map(bring_up, instances, starts))


def all_running(ec2: Any, ids: list[str]) -> list[dict[str, Any]]:
    batches = ec2.describe_instances(InstanceIds=ids)["Reservations"]
    found = sorted((each for batch in batches for each in batch["Instances"]), key=lambda each: each["AmiLaunchIndex"])
    return found if all(each["State"]["Name"] == "running" for each in found) else []


def poll(check: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE} s.")
        time.sleep(POLL_SECONDS)
    return value


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
