"""One process for each job, from the moment it may start until its record is final. It needs no daemon."""

from __future__ import annotations

import json
import subprocess
import time
from contextlib import suppress

from ...base.errors import SkyletError
from ...base.layout import Layout
from ...host import node
from ...host.runtime import Runtime
from ..queue import logs
from ..queue.control import DEFAULT_GRACE
from ..queue.records import Outcome, open_queue
from . import handover, submissions, variables
from .scheduler import schedule, scheduler_lock
from .watch import Watch

RECORD_PATIENCE = 120.0
ACTOR_PATIENCE = 60.0


def main(layout: Layout, arguments: list[str]) -> None:
    with open_queue(layout) as queue:
        watch = Watch(layout, queue, queue.get(int(arguments[0])))
        if watch.job.status != "pending":
            return
        outcome = _run(watch)
        ended = time.time()
        if watch.ending and watch.ending.keep_pending and not watch.began:
            queue.count_runners(watch.job.id, 0)
            return
        if outcome.reason:
            logs.note(watch.folder, f"job {watch.job.id} {outcome.status}: {outcome.reason}")
        if watch.began:
            _tidy_up(watch)
        if watch.job.request.get("submission"):
            submissions.close(layout, [watch.job.key])
        _record(watch, outcome, ended)
        if not (watch.ending and watch.ending.keep_pending):
            schedule(layout, queue)


def _run(watch: Watch) -> Outcome:
    try:
        if watch.job.request.get("submission") and not submissions.load(watch.layout, watch.job.key):
            raise SkyletError("its files and secrets are gone from the head. Submit it again")
        if watch.job.is_placed:
            from .placed import run_placed

            return run_placed(watch)
        return _run_on_head(watch)
    except (OSError, SkyletError) as error:
        return Outcome("failed", reason=f"it could not be run: {error}")


def _run_on_head(watch: Watch) -> Outcome:
    head = node.describe(watch.layout)
    script = watch.folder / "run.sh"
    script.write_text(watch.job.request["run"], encoding="utf-8")
    request = {
        "argv": Runtime(watch.layout).script(script),
        "tree": watch.layout.tree(f"job/{watch.job.id}"),
        "env": {},
        "recipe": variables.for_rank(
            watch.job, variables.recipe(watch.layout, watch.job, head), [head.ip], 0, head.gpus
        ),
        "grace": DEFAULT_GRACE,
    }
    if not handover.begin_on_own_files(watch, [head.name]):
        return watch.outcome(None)
    command = node.plain_program(watch.layout, "supervise")
    log = logs.log_path(watch.folder)
    return watch.outcome(watch.run(command, request, lambda data: logs.append(log, data)))


def _tidy_up(watch: Watch) -> None:
    # When the cluster is halting, Ray ends with it.
    if watch.ending and not watch.ending.keep_pending:
        _end_actors(watch)
    if watch.job.request["outputs"]:
        from ..outputs.cluster import save_job_outputs

        with suppress(SkyletError):
            save_job_outputs(watch.layout, watch.queue, watch.job)


def _end_actors(watch: Watch) -> None:
    """Ordinary actors end with their driver; detached ones have to be found."""
    address = node.ray_address(watch.layout)
    if not node.ray_listens(address):
        return
    request = json.dumps({"address": address, "metadata": variables.ray_metadata(watch.job)}).encode()
    try:
        argv, env, cwd = node.ray_program(watch.layout, "end_actors")
        subprocess.run(argv, env=env, cwd=cwd, input=request, timeout=ACTOR_PATIENCE, check=True)
    except (OSError, SkyletError, subprocess.SubprocessError):
        logs.note(watch.folder, f"could not look for detached Ray actors. See {watch.folder}/runner.log on the head.")


def _record(watch: Watch, outcome: Outcome, ended: float) -> None:
    """A disk that the job filled may have room again in a moment."""
    deadline = time.monotonic() + RECORD_PATIENCE
    while True:
        try:
            with scheduler_lock(watch.layout), open_queue(watch.layout) as queue:
                queue.finish(watch.job.id, outcome, ended)
            return
        except SkyletError:
            if time.monotonic() > deadline:
                raise
            time.sleep(2)
