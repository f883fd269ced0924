"""Each worker tells the head how it is, and learns the idle clock, Ray's session and when to stop."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from ..base import wire
from ..base.config import Config
from ..base.layout import Layout
from ..base.loop import log
from ..features.autostop.timer import Timer
from ..features.jobs import following, hooks
from ..features.ray.supervisor import Supervisor

BEAT_SECONDS = 2.0
# While a job waits for this worker to put its files in place.
QUICK_BEAT_SECONDS = 0.2


class Listener:
    """The head's side."""

    def __init__(self, layout: Layout, config: Config, ray: Supervisor, timer: Timer) -> None:
        self.layout, self.config, self.ray, self.timer = layout, config, ray, timer
        self.listening = False
        self.error: OSError | None = None

    def tick(self) -> float:
        """Tries until it listens: just after a boot, the address may not be there yet."""
        if not self.listening:
            try:
                wire.serve((self.config.address, self.config.first_port), self.layout.token.read_bytes(), self._answer)
                self.listening, self.error = True, None
            except OSError as error:
                self.error = error
        return 3600 if self.listening else BEAT_SECONDS

    def problems(self) -> list[str]:
        where = f"{self.config.address}:{self.config.first_port}"
        return [f"skylet cannot listen for workers on {where}: {self.error}"] if self.error else []

    def _answer(self, beat: wire.Message) -> wire.Message:
        self.timer.hear_worker(beat)
        _for_jobs(lambda: hooks.from_worker(self.layout, beat["name"], beat["jobs"]))
        _for_jobs(lambda: following.from_worker(self.layout, beat["name"], beat.get("files", {})))
        return {
            "ray_session": self.ray.session,
            "autostop": self.timer.report(),
            "order": self.timer.order,
            "jobs": _for_jobs(lambda: hooks.for_workers(self.layout)),
            "files": _for_jobs(lambda: following.for_workers(self.layout)),
        }


class Sender:
    """A worker's side."""

    def __init__(self, layout: Layout, config: Config, ray: Supervisor, timer: Timer) -> None:
        self.layout, self.config, self.ray, self.timer = layout, config, ray, timer
        self.token = layout.token.read_bytes()
        self.error: OSError | None = None

    def tick(self) -> float:
        # Read before the head answers, or a head that restarts in between would make a good session look old.
        session = self.ray.session
        beat = {
            "name": self.config.name,
            "ip": self.config.address,
            "ray": self.ray.report(),
            **self.timer.for_head(),
            "jobs": _for_jobs(lambda: hooks.for_head(self.layout)),
            "files": _for_jobs(lambda: following.for_head(self.layout)),
        }
        try:
            answer = wire.ask((self.config.head_address, self.config.head_port), self.token, beat)
        except OSError as error:
            if self.error is None:
                log(f"the head does not answer: {error}")
            self.error = error
            return BEAT_SECONDS / 2
        self.error = None
        self.ray.compare_sessions(session, answer["ray_session"])
        self.timer.hear_head(answer["autostop"], answer["order"])
        _for_jobs(lambda: hooks.from_head(self.layout, answer["jobs"]))
        if _for_jobs(lambda: {"soon": following.from_head(self.layout, answer.get("files", {}))}).get("soon"):
            return QUICK_BEAT_SECONDS
        # The head stays up until it knows that its order has arrived.
        return 0 if answer["order"] and not beat["obeying"] else BEAT_SECONDS

    def problems(self) -> list[str]:
        where = f"{self.config.head_address}:{self.config.head_port}"
        return [f"the head's skylet does not answer at {where}: {self.error}"] if self.error else []


def _for_jobs(hook: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
    """A broken queue must not silence the heartbeat, on which autostop depends."""
    try:
        return hook() or {}
    except Exception:
        log(traceback.format_exc())
        return {}
