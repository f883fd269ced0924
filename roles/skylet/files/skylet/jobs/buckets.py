"""Has the nodes upload the outputs whose target is a bucket. It runs on the head, and needs no controller."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from .. import service
from ..errors import SkyletError
from ..layout import Layout, read_json
from ..processes import end_tree
from . import errands, logs, node
from .queue import Job, Queue, job_folder, open_queue

RECENT_JOBS = 100
# The kind of the error when nothing failed but workers that are no longer there, so that trying again cannot help.
WORKERS_GONE = "workers_gone"
_WORKERS_GONE_STATUS = 3


def save(layout: Layout, outputs: Sequence[Sequence[str]], report: list[str]) -> dict[str, str]:
    """Upload each (source, target) from the nodes that have it, and add lines to `report`. Returns errors by node."""
    sources = sorted({source for source, _ in outputs})
    counts = errands.ask(
        layout, "count", {peer.name: {"sources": sources} for peer in node.describe(layout).cluster_nodes}
    )
    errors = {name: answer["error"] for name, answer in counts.items() if "error" in answer}
    for source, target in outputs:
        writers = [name for name, answer in counts.items() if answer.get("result", {}).get(source)]
        targets = {name: f"{target.rstrip('/')}/{name}" if len(writers) > 1 else target for name in writers}
        answers = errands.ask(layout, "upload", {name: {"source": source, "target": targets[name]} for name in writers})
        for name in writers:
            if "error" in answers[name]:
                errors[name] = "; ".join(filter(None, [errors.get(name), answers[name]["error"]]))
            else:
                report.append(f"saved {source} from {name} to {targets[name]}")
        if not writers:
            report.append(f"no node has files in {source}, so nothing went to {target}")
    return errors


def _in_words(errors: dict[str, str]) -> str:
    return "; ".join(f"{name}: {error}" for name, error in errors.items())


def save_job_outputs(layout: Layout, queue: Queue, job: Job) -> None:
    report: list[str] = []
    try:
        error = _in_words(save(layout, job.request["outputs"], report)) or None
    except OSError as cause:
        error = str(cause)
    for line in [*report, *([f"outputs were not all saved: {error}"] if error else [])]:
        logs.note(job_folder(layout, job.id), line)
    queue.record_outputs(job.id, error)


def _unsaved(layout: Layout) -> list[tuple[str, str]]:
    """The cluster's own bucket outputs, and those of recent jobs that could not save theirs."""
    stored = (read_json(layout.spec, {}).get("spec") or {}).get("outputs") or {}
    found = {(source, target) for target, source in stored.items() if target.startswith("s3://")}
    with suppress(SkyletError), open_queue(layout) as queue:  # a broken queue must not cost the cluster's own
        jobs = [job for job in queue.recent(RECENT_JOBS) if job.started and not job.outputs_saved]
        found |= {(source, target) for job in jobs for source, target in job.request["outputs"]}
    return sorted(found)


def save_all(layout: Layout, timeout: float) -> None:
    """Before an autostop. Raises SkyletError when some outputs are not saved."""
    if not _unsaved(layout):
        return
    with node.start_program(layout, "save-outputs", "all", subprocess.DEVNULL, subprocess.PIPE) as child:
        try:
            errors = child.communicate(timeout=timeout)[1].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            end_tree(layout.tree("save-outputs-runner"), grace=2)
            raise SkyletError(f"the upload took more than {timeout:g} s") from None
    if child.returncode:
        raise SkyletError(errors, WORKERS_GONE if child.returncode == _WORKERS_GONE_STATUS else "failed")


def main(layout: Layout, _arguments: list[str]) -> int:
    """A process of its own, so that `save_all` can set it a time limit."""
    errors = save(layout, _unsaved(layout), [])
    if not errors:
        return 0
    sys.stderr.write(_in_words(errors))
    report = service.report(layout)
    only_the_gone = report is not None and errors.keys().isdisjoint([node.describe(layout).name, *report["workers"]])
    return _WORKERS_GONE_STATUS if only_the_gone else 1
