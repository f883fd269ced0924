"""The local folders that this control machine has named for a cluster's outputs. A node never names one."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._base.context import Context
from .._base.files import write_if_different
from .._base.state import cluster_folder
from .._spec.model import ClusterSpec, Output
from .stored_spec import own_paths


def _file(spec: ClusterSpec, context: Context) -> Path:
    return cluster_folder(context, spec.provider, spec.name) / "outputs.json"


def remember(spec: ClusterSpec, context: Context) -> None:
    """Stores the spec's local targets. If that fails, a later command only has to be told them again."""
    if stated := [output for output in spec.outputs if output.is_local]:
        pairs = [[output.target, output.source] for output in with_others(stated, recall(spec, context))]
        with suppress(OSError):
            write_if_different(_file(spec, context), json.dumps(pairs))


def recall(spec: ClusterSpec, context: Context) -> list[Output]:
    """For each source, the folders that a job or a launch from this machine named last."""
    launched = [Output(*pair) for pair in own_paths(spec, context).get("outputs", {}).items()]
    later: list[Output] = []
    with suppress(OSError, ValueError, TypeError):
        later = [Output(*pair) for pair in json.loads(_file(spec, context).read_bytes())]
    return with_others(later, [output for output in launched if output.is_local])


def with_others(first: Sequence[Output], second: Sequence[Output]) -> list[Output]:
    """`first`, and those of `second` that have another source."""
    sources = {output.source for output in first}
    return [*first, *(output for output in second if output.source not in sources)]
