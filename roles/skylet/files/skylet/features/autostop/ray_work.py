"""Work that goes on in Ray with no driver: the tasks of detached actors, and requests to Serve."""

from __future__ import annotations

import math

from ...base.config import Config
from ...base.errors import SkyletError
from ...base.layout import Layout
from ...base.loop import log
from ..ray.work import NodeWork, ServeWork, Survey
from .clocks import uptime

TASK = "a Ray task"
SERVE = "a request to Ray Serve"
SERVE_UNCOUNTED = "Ray Serve, whose requests cannot be counted without Ray's metrics"
UNANSWERED = "Ray, which has yet to say what its workers do"

# A look must end well before `status` gives up on it.
ANSWER_SECONDS = 4
# How long a Ray that is too loaded to answer counts as busy.
SILENCE_SECONDS = 300
# Ray passes its metrics on every ten seconds.
METRICS_SECONDS = 15


class RayWork:
    """Watches the Ray workers of this node. Ray is asked only while the node has one that is not idle."""

    def __init__(self, layout: Layout, config: Config) -> None:
        self.address = config.address
        self.survey = Survey(layout)
        # The classes of the actors that Ray runs for itself.
        self.helpers: tuple[str, ...] = ()
        self._last: NodeWork | None = None
        self._unanswered_since: float | None = None
        self._request_seen_at = -math.inf
        self._last_error = ""

    def look(self, has_workers: bool) -> list[str]:
        """Returns what keeps them busy, or has since the last look."""
        if not has_workers:
            self.survey.close()
            self._last = self._unanswered_since = None
            return []
        answer = self._ask()
        if answer is None:
            self._unanswered_since = self._unanswered_since or uptime()
            return [UNANSWERED] if uptime() - self._unanswered_since < SILENCE_SECONDS else []
        last, self._last, self._unanswered_since = self._last or answer, answer, None
        self.helpers = tuple(answer["helpers"])
        has_tasks = answer["running"] or answer["executed"] > last["executed"]
        return [*([TASK] if has_tasks else []), *self._serve(answer["serve"], last["serve"])]

    def _ask(self) -> NodeWork | None:
        try:
            return self.survey.work_on(self.address, ANSWER_SECONDS)
        except SkyletError as error:
            if str(error) != self._last_error:
                self._last_error = str(error)
                log(f"cannot ask Ray what its workers do: {error}")
            return None

    def _serve(self, now: ServeWork | None, before: ServeWork | None) -> list[str]:
        if now is None:
            return []
        if now["finished"] is None:
            return [SERVE_UNCOUNTED]
        if now["open"] or now["finished"] != ((before["finished"] if before else None) or 0):
            self._request_seen_at = uptime()
        return [SERVE] if uptime() - self._request_seen_at < METRICS_SECONDS else []
