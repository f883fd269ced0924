"""A Ray launcher file's node types, as a head and groups of a fixed size."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass

from ..limits import MAX_NODES
from ..model import DEFAULT_WORKER_GROUP, HEAD
from ..syntax.report import Place, Sourced, quote
from ..syntax.scalars import TEXT, integer
from .section import ImportContext, Section, to_name

COUNT = integer(0, 10**15)
# What Ray's launcher assumes where the file is silent.
_DEFAULT_MAX_WORKERS = 2
_DEFAULT_TYPE = "m5.large"


@dataclass
class NodeType:
    name: str  # of our group
    section: Section
    node_config: Section
    place: Place  # of its count
    least: int = 0
    most: int = 0


def read_node_types(file: Section) -> tuple[NodeType, list[NodeType]]:
    """Returns the head's type and those of the workers. One type can be both."""
    ceiling = file.read("max_workers", COUNT)
    ceiling = _DEFAULT_MAX_WORKERS if ceiling is None else ceiling
    if not file.has("available_node_types"):
        return _older_format(file, ceiling)
    file.warn(dict.fromkeys(("head_node", "worker_nodes", "min_workers"), "has no effect beside available_node_types"))
    types = file.section("available_node_types")
    head_name = file.read("head_node_type", TEXT)
    if head_name not in types.table:
        file.at("head_node_type").fail(f"must be one of available_node_types: {', '.join(map(quote, types.table))}")
    head, workers = None, list[NodeType]()
    for name in types.table:
        found = _node_type(types.section(name), _group_name(name, workers), ceiling, is_head=name == head_name)
        head = found if name == head_name else head
        if name != head_name or found.least:
            workers.append(found)
        elif found.most:
            found.section.at("max_workers").warn("no workers of the head's type are added; there is no autoscaling")
    if sum(worker.least for worker in workers) > ceiling and file.has("max_workers"):
        file.at("max_workers").fail(f"is {ceiling}, which is less than the sum of every `min_workers`")
    return head or _unnamed(file, Section(None, file.place)), workers


def _node_type(section: Section, name: str, ceiling: int, *, is_head: bool) -> NodeType:
    least, most = section.read("min_workers", COUNT) or 0, section.read("max_workers", COUNT)
    most = (0 if is_head else ceiling) if most is None else min(most, ceiling)
    return NodeType(name, section, section.section("node_config"), section.at("min_workers"), least, most)


def _group_name(written: str, others: list[NodeType]) -> str:
    name = to_name(written)[:40].strip("-_")
    name = DEFAULT_WORKER_GROUP if name in ("", HEAD) else name
    return f"{name}-{len(others)}" if any(other.name == name for other in others) else name


def _older_format(file: Section, ceiling: int) -> tuple[NodeType, list[NodeType]]:
    file.warn({"head_node_type": "has no effect without available_node_types"})
    head, worker = (_unnamed(file, _config_or_default(file, key)) for key in ("head_node", "worker_nodes"))
    worker.least = max(file.read(key, COUNT) or 0 for key in ("min_workers", "initial_workers"))
    worker.most = ceiling
    return head, [worker] if worker.least or worker.most or file.has("worker_nodes") else []


def _config_or_default(file: Section, key: str) -> Section:
    config = file.section(key)
    return config if config.table else Section({"InstanceType": _DEFAULT_TYPE}, config.place)


def _unnamed(file: Section, node_config: Section) -> NodeType:
    place = file.at("min_workers" if file.has("min_workers") else "max_workers")
    return NodeType(DEFAULT_WORKER_GROUP, Section(None, file.place), node_config, place)


def plain_types(file: Section, workers: int) -> tuple[NodeType, list[NodeType]]:
    """Returns a head's and a workers' type for a list of hosts, which has no node types."""
    head, worker = (_unnamed(file, Section(None, file.place)) for __ in range(2))
    return head, [worker] if workers else []


def explain_ranges(workers: list[NodeType], context: ImportContext) -> None:
    """Tells the user that a range of workers launches its least, since there is no autoscaling."""
    ranged = [worker for worker in workers if worker.most > worker.least]
    if not ranged or any(context.stronger.get(key) for key in ("nodes", "workers", "hosts")):
        return
    if not any(worker.least for worker in workers):
        ranged[0].place.fail(
            f"the file asks for 0 to {ranged[0].most} workers, and there is no autoscaling; say how many you want: "
            f"{_override(ranged[0], workers)}, or -e muster_nodes=1 for the head alone"
        )
        return
    for worker in ranged:
        worker.place.warn(
            f"there is no autoscaling, so {worker.least} of up to {worker.most} workers are launched; "
            f"to resize, launch again with {_override(worker, workers)}"
        )


def _override(worker: NodeType, workers: list[NodeType]) -> str:
    count = min(worker.most, worker.least + 2, MAX_NODES - 1)
    if len(workers) == 1:
        return f"-e muster_nodes={count + 1} (head included)"
    return "-e " + shlex.quote(json.dumps({"muster_workers": {worker.name: {"nodes": count}}}))


def count_of(worker: NodeType) -> Sourced:
    return Sourced(str(worker.least), worker.place)
