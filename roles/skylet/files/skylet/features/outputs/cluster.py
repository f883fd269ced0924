"""The save that needs no controller: the head has every node upload, and learns what is still only on a node."""

from __future__ import annotations

import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout
from ...base.processes import end_tree
from ...host import node
from ..files import buckets
from ..queue import logs
from ..queue.records import Job, Queue, job_folder
from . import declared, worker_tasks
from .declared import Output


class ClusterSave:
    """On a worker, which comes here when it has lost its head, it covers that node alone."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.myself = layout, node.describe(layout)
        self.nodes = [peer.name for peer in self.myself.cluster_nodes]
        self.report: list[str] = []
        self.errors: dict[str, list[str]] = defaultdict(list)

    def upload(self, outputs: Sequence[Output]) -> None:
        outputs = [output for output in outputs if output.bucket]
        if not outputs:
            return
        sources = sorted({output.source for output in outputs})
        counts = self._ask("count", {name: {"sources": sources} for name in self.nodes})
        # Nodes that are not heard from may have files of the same names. The head's keep their place all the same.
        knows_all = self.myself.is_head and len(counts) == len(self.nodes)
        for source, bucket, latest in outputs:
            writers = [name for name, count in counts.items() if count[source]]
            shares = len(writers) == 1 and (knows_all or (self.myself.is_head and writers == [self.myself.name]))
            targets = {name: bucket if shares else f"{str(bucket).rstrip('/')}/{name}" for name in writers}
            tasks = {name: {"source": source, "target": targets[name], "only_unsaved": not latest} for name in writers}
            self.report += [f"saved {source} from {name} to {targets[name]}" for name in self._ask("upload", tasks)]
            if not writers:
                self.report.append(f"no node has files in {source}, so nothing went to {bucket}")

    def unsaved(self, outputs: Sequence[Output]) -> list[str]:
        """A line for each node that has the only copy of something, or may have."""
        sources = sorted({output.source for output in outputs})
        answers = self._ask("unsaved", {name: {"sources": sources} for name in self.nodes})
        doubtful = [name for name in self.nodes if name not in answers or answers[name]["unsaved"]]
        return [self._line(name, answers.get(name, {}).get("unsaved", [])) for name in doubtful]

    def failures(self) -> str:
        return "; ".join(self._line(name, []) for name in self.errors)

    def _line(self, name: str, findings: list[str]) -> str:
        return f"{name}: {'; '.join(dict.fromkeys([*self.errors.get(name, []), *findings]))}"

    def _ask(self, task: str, arguments: dict[str, dict[str, Any]]) -> dict[str, worker_tasks.Result]:
        answers = worker_tasks.ask(self.layout, task, arguments)
        for name, answer in answers.items():
            if "error" in answer:
                self.errors[name].append(answer["error"])
        return {name: answer["result"] for name, answer in answers.items() if "result" in answer}


def save_job_outputs(layout: Layout, queue: Queue, job: Job) -> None:
    save = ClusterSave(layout)
    try:
        save.upload([Output(*pair) for pair in job.request["outputs"]])
        error = save.failures() or None
    except OSError as cause:
        error = str(cause)
    for line in [*save.report, *([f"outputs were not all saved: {error}"] if error else [])]:
        logs.note(job_folder(layout, job.id), line)
    queue.record_outputs(job.id, error)


def save_all(layout: Layout, timeout: float) -> None:
    """Before a node ends by itself. Raises SkyletError when something is still only on the nodes."""
    if not declared.load(layout) and not buckets.has_caches(layout):
        return
    with node.start_program(layout, "save-outputs", "all", subprocess.DEVNULL, subprocess.PIPE) as child:
        try:
            errors = child.communicate(timeout=timeout)[1].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                end_tree(layout.tree("save-outputs-runner"), grace=2)
            raise SkyletError(f"saving took more than {timeout:g} s") from None
    if child.returncode:
        raise SkyletError(errors or f"saving ended with status {child.returncode}")


def main(layout: Layout, _arguments: list[str]) -> int:
    """A process of its own, so that `save_all` can set it a time limit."""
    save, outputs = ClusterSave(layout), declared.load(layout)
    save.upload(outputs)
    unsaved = save.unsaved(outputs)
    sys.stderr.write("\n".join(unsaved))
    return 1 if unsaved else 0
