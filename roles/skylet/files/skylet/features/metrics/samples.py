"""skylet's own metrics, in Prometheus's text format. Reading them is no activity for autostop."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ...base.config import Config
from ...base.errors import SkyletError
from ...base.layout import Layout
from ...base.messages import RayReport
from ...protocol.autostop import AutostopState
from ...protocol.ray import RayState
from ..outputs import declared, files
from ..queue.records import open_queue

# Outputs may be large trees, so they are listed at most this often, and a scrape does not wait long for that.
LIST_SECONDS = 60.0
PATIENCE_SECONDS = 3.0

HELP = {
    "muster_ray_running": "Whether Ray runs on the node.",
    "muster_node_drained": "Whether the node is draining or drained.",
    "muster_jobs": "The jobs in the queue, by status.",
    "muster_autostop_idle_seconds_left": "The idle time that is left until autostop ends the cluster.",
    "muster_autostop_lifetime_seconds_left": "The time that is left until max_lifetime ends the cluster.",
    "muster_unsaved_output_files": "The output files whose only copy is on the node.",
    "muster_unsaved_output_bytes": "The size of the output files whose only copy is on the node.",
}


class Samples:
    """A value that cannot be read is left out, and never shown as zero."""

    def __init__(self, layout: Layout, config: Config) -> None:
        self.layout, self.config = layout, config
        self._unsaved: list[int] | None = None
        self._listed_at = -math.inf
        self._lister: threading.Thread | None = None
        self._lock = threading.Lock()

    def text(self, ray: RayReport, autostop: AutostopState) -> str:
        lines = [
            *_gauge("muster_ray_running", {"": int(ray["state"] == RayState.RUNNING)}),
            *_gauge("muster_node_drained", {"": int("drain" in ray)}),
        ]
        if self.config.is_head:
            lines += _gauge("muster_jobs", self._jobs())
            lines += _gauge("muster_autostop_idle_seconds_left", {"": autostop["idle_left"]})
            lines += _gauge("muster_autostop_lifetime_seconds_left", {"": autostop["lifetime_left"]})
        if (sizes := self._unsaved_sizes()) is not None:
            lines += _gauge("muster_unsaved_output_files", {"": len(sizes)})
            lines += _gauge("muster_unsaved_output_bytes", {"": sum(sizes)})
        return "".join(f"{line}\n" for line in lines)

    def _jobs(self) -> dict[str, int]:
        with suppress(SkyletError), open_queue(self.layout) as queue:
            return {f'{{status="{status}"}}': count for status, count in queue.count_by_status().items()}
        return {}

    def _unsaved_sizes(self) -> list[int] | None:
        with self._lock:
            if not (self._lister and self._lister.is_alive()) and time.monotonic() > self._listed_at + LIST_SECONDS:
                self._lister = threading.Thread(target=self._list_outputs, daemon=True)
                self._lister.start()
                self._lister.join(PATIENCE_SECONDS)
        return self._unsaved

    def _list_outputs(self) -> None:
        try:
            sources = {output.source for output in declared.load(self.layout)}
            listings = [files.list_source(self.layout, source) for source in sources]
            sizes = {file["path"]: file["size"] for each in listings for file in each["files"] if not file["saved_to"]}
            # What cannot be read cannot be saved either.
            self._unsaved = [*sizes.values(), *(0 for each in listings for __ in each["missed"])]
        except (SkyletError, OSError):
            self._unsaved = None
        finally:
            self._listed_at = time.monotonic()


def _gauge(name: str, by_labels: Mapping[str, float | None]) -> Iterator[str]:
    if known := {labels: value for labels, value in by_labels.items() if value is not None}:
        yield f"# HELP {name} {HELP[name]}"
        yield f"# TYPE {name} gauge"
        yield from (f"{name}{labels} {value}" for labels, value in known.items())
