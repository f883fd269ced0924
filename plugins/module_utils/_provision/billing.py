"""To be deleted: use `_clusters.billing`."""

from __future__ import annotations

from .._clusters.billing import still_billed as still_billed
