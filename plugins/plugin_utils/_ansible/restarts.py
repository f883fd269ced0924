"""The restarts that a run has caused, kept for the tasks that notify the handlers of each topic."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from ...module_utils._skylet.protocol.node import Restarted
from .._setup.change import Change
from .._setup.roles.ray import RAY_STEP_CHANGE

SERVICES = {"skylet": (Restarted.SKYLET,), "ray": (Restarted.RAY, RAY_STEP_CHANGE)}


class Restarts:
    """One host's, as empty files: those need no room on a full disk."""

    def __init__(self, folder: Path, host: str) -> None:
        self._paths = {service: folder / f"restarted-{service}-{quote(host, safe='')}" for service in SERVICES}

    def note(self, changes: Sequence[Change]) -> None:
        for service, signs in SERVICES.items():
            if any(change.what in signs for change in changes):
                with suppress(OSError):
                    self._paths[service].touch()

    def has(self, service: str) -> bool:
        return self._paths[service].exists()

    def forget(self, service: str) -> None:
        self._paths[service].unlink(missing_ok=True)
