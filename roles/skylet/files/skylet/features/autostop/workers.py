"""What the head has heard from its workers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .clocks import uptime

SILENCE_SECONDS = 20


class Workers:
    def __init__(self) -> None:
        self._heard: dict[str, tuple[float, Mapping[str, Any]]] = {}

    def hear(self, beat: Mapping[str, Any]) -> bool:
        """Says whether that worker has been busy since its last beat."""
        earlier = self._heard.get(beat["name"])
        self._heard[beat["name"]] = (uptime(), beat)
        return earlier is not None and earlier[1]["idle_since"] != beat["idle_since"]

    def recent(self) -> dict[str, Mapping[str, Any]]:
        heard = list(self._heard.items())
        return {name: beat for name, (at, beat) in heard if uptime() - at < SILENCE_SECONDS}

    def busy(self) -> list[str]:
        return [f"{reason} on {name}" for name, beat in self.recent().items() for reason in beat["busy"]]

    def errors(self) -> list[str]:
        return [f"{name}: {beat['error']}" for name, beat in self.recent().items() if beat["error"]]

    def yet_to_obey(self) -> list[str]:
        return [name for name, beat in self.recent().items() if not beat["obeying"]]
