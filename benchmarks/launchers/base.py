"""One way to get a Ray cluster, as the commands that its user would type."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from benchmarks.harness.conditions import Conditions
from benchmarks.harness.machine import Machine
from tests.cloud.cloud import Cloud
from tests.cloud.hosts.host import Host

CLUSTER = "bench"


class Launcher(ABC):
    """Making one does all that its user would have done before today's launch. That is not timed."""

    title: ClassVar[str]
    environment: ClassVar[Path]
    # It starts a shell on the head, in whose `python` the cluster's Ray can be joined.
    head_shell: ClassVar[str]
    # By step, and `stop`. A step that the tool has no command for is left out.
    commands: dict[str, list[str]]

    def __init__(self, cloud: Cloud, machine: Machine, conditions: Conditions) -> None:
        self.cloud, self.machine, self.conditions = cloud, machine, conditions
        self.set_up()

    @abstractmethod
    def set_up(self) -> None:
        """Writes its files, and sets `commands`."""

    def hosts(self) -> list[Host]:
        return [host for host in list(self.cloud.fleet.hosts.values()) if host.is_booted]

    def is_still_at_work(self) -> bool:
        """Whether nodes have yet to join although its command has ended. The clock runs on meanwhile."""
        return False

    def failover_command(self, name: str) -> list[str] | None:
        """Launches a new cluster in the first of the regions that has room, if the tool can do that."""
        return None
