"""To be deleted: use `_clusters.output_guard`."""

from __future__ import annotations

from .._clusters.output_guard import BRIEF_WAIT_SECONDS as BRIEF_WAIT_SECONDS

COURTESY_SECONDS = BRIEF_WAIT_SECONDS
