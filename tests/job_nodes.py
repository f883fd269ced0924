"""Nodes for tests of jobs: a home folder with the real skylet in it, reached through a shell on this machine."""

import json
import os
import subprocess
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible_collections.muster.cluster.plugins.module_utils._base.context import Completed, Context
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.jobs import JOB_CANCEL
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import SPEC_READ
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import job_logs, jobs
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeClient
from skylet.base import processes
from skylet.base.layout import Layout

from tests.cloud.waiting import wait_until

# Leaves a grandchild that has its own session, no environment and no parent, and that ignores TERM.
STUBBORN = """
(env -i setsid bash -c 'trap "" TERM; echo $$ > stubborn.pid; while :; do sleep 0.2; done' &)
until test -s stubborn.pid; do sleep 0.05; done
echo stubborn
sleep 600
"""


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Queue:
    """A head's jobs, through the functions that the playbooks use."""

    def __init__(self, client: NodeClient) -> None:
        self.client = client
        self.said: list[str] = []
        self.context = Context(run_process, progress=self.said.append, warn=self.said.append)

    def submit(self, run: str, key: str | None = None, **spec: Any) -> jobs.Job:
        request = jobs.job_request(parse_spec({"name": "test", "run": run, **spec}, "/"), key or uuid.uuid4().hex)
        return jobs.submit(self.client, request, self.context)

    def follow(self, job_id: int | None, **options: Any) -> tuple[jobs.Job, list[str]]:
        shown: list[str] = []
        job = job_logs.follow(self.client, job_id, shown.append, self.context, **options)
        return job, [line for text in shown for line in text.split("\n")]

    def run(self, run: str, **spec: Any) -> tuple[jobs.Job, list[str]]:
        return self.follow(self.submit(run, **spec).id)

    def get(self, job_id: int) -> jobs.Job:
        return jobs.get(self.client, job_id, self.context)

    def await_line(self, job_id: int, *wanted: str) -> None:
        wait_until(lambda: set(wanted) <= set(self.follow(job_id, wait=False)[1]), f"job {job_id} to print {wanted}")

    def cancel(self, job_id: int, grace: float = 0.5) -> jobs.Job:
        reply = self.client.call(JOB_CANCEL, {"ids": [job_id], "grace": grace, "wait": 100})
        return jobs.Job.from_reply(reply["jobs"][0])


class FolderNode(Queue):
    """It has no daemon and no Ray until a test starts them."""

    def __init__(self, home: Path, name: str = "test-head", **config: Any) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.layout = Layout(home)
        self.workdir = home / "workdir"
        self.workdir.mkdir(exist_ok=True)
        super().__init__(NodeClient(name, self.channel, install=True))
        self.context = replace(self.context, state_dir=home.with_name("state"))
        self.client.call(SPEC_READ)
        defaults = {"cluster": "test", "name": name, "role": "head", "address": "127.0.0.2", "cpus": 2, "gpus": 0}
        self.layout.config.write_text(json.dumps({**defaults, **config}))

    def channel(self, command: str, stdin: bytes, timeout: float) -> Completed:
        return run_process(["env", f"HOME={self.layout.home}", "sh", "-c", command], stdin=stdin, timeout=timeout)

    def shell_script(self, script: str) -> None:
        """What a job would do, without the time that one takes."""
        subprocess.run(
            ["bash", "-ec", script], cwd=self.workdir, env={**os.environ, "HOME": self.layout.home}, check=True
        )

    def runner_of(self, job_id: int) -> int:
        tree = processes.members(self.layout.tree(f"job-runner/{job_id}"))
        return next(entry.pid for entry in tree if entry.parent not in {other.pid for other in tree})

    def stubborn_process_lives(self) -> bool:
        return processes.read_entry(int((self.workdir / "stubborn.pid").read_text())) is not None

    def close(self) -> None:
        self.layout.halted.touch()
        processes.end_tree(self.layout.node_id, grace=0)
