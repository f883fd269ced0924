"""Has the nodes upload the outputs whose target is a bucket. It runs on the head, and needs no controller."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import SkyletError
from ..layout import Layout, read_json
from . import errands, logs, node
from .queue import Job, Queue, job_folder, open_queue

RECENT_JOBS = 100


def save(layout: Layout, outputs: Sequence[Sequence[str]], report: list[str]) -> str | None:
    """Upload each (source, target) from the nodes that have it, and add lines to `report`. Returns what went wrong."""
    sources = sorted({source for source, _ in outputs})
    counts = errands.ask(
        layout, "count", {peer.name: {"sources": sources} for peer in node.describe(layout).cluster_nodes}
    )
    problems = [f"{name}: {answer['error']}" for name, answer in counts.items() if "error" in answer]
    for source, target in outputs:
        writers = [name for name, answer in counts.items() if answer.get("result", {}).get(source)]
        targets = {name: f"{target.rstrip('/')}/{name}" if len(writers) > 1 else target for name in writers}
        answers = errands.ask(layout, "upload", {name: {"source": source, "target": targets[name]} for name in writers})
        problems += [f"{name}: {answer['error']}" for name, answer in answers.items() if "error" in answer]
        report += [f"saved {source} from {name} to {targets[name]}" for name in writers if "result" in answers[name]]
        if not writers:
            report.append(f"no node has files in {source}, so nothing went to {target}")
    return "; ".join(problems) or None


def save_job_outputs(layout: Layout, queue: Queue, job: Job) -> None:
    report: list[str] = []
    try:
        error = save(layout, job.request["outputs"], report)
    except OSError as cause:
        error = str(cause)
    for line in [*report, *([f"outputs were not all saved: {error}"] if error else [])]:
        logs.note(job_folder(layout, job.id), line)
    queue.record_outputs(job.id, error)


def unsaved(layout: Layout) -> list[tuple[str, str]]:
    """The cluster's own bucket outputs, and those of recent jobs that could not save theirs."""
    stored = (read_json(layout.spec, {}).get("spec") or {}).get("outputs") or {}
    found = {(source, target) for target, source in stored.items() if target.startswith("s3://")}
    with open_queue(layout) as queue:
        jobs = [job for job in queue.recent(RECENT_JOBS) if job.started and not job.outputs_saved]
    return sorted(found | {(source, target) for job in jobs for source, target in job.request["outputs"]})


def main(layout: Layout, _arguments: list[str]) -> int:
    """A process of its own, so that autostop can set it a time limit."""
    try:
        error = save(layout, unsaved(layout), [])
    except (SkyletError, OSError) as cause:
        error = str(cause)
    if error:
        raise SystemExit(error)
    return 0
