"""What the roles that prepare a node share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....module_utils._spec.model import ClusterSpec
from ....module_utils._spec.parse import parse_part
from ..role import Launch, NodeRun


def checked(run: NodeRun, keys: Mapping[str, Any]) -> ClusterSpec:
    """A role's variables, under the rules and with the messages of the cluster file."""
    return parse_part({key: value for key, value in keys.items() if value not in (None, "", [], {})}, run.base_dir)


def host_with_the_files(launch: Launch) -> str | None:
    """The head, when the controller's own files are not to be used."""
    return None if launch.send_files else launch.cluster.head.inventory_name


def busy_hint(run: NodeRun) -> dict[str, bool]:
    return {"even_if_busy": "busy" in run.force}
