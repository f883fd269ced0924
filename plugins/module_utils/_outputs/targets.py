"""To be deleted: use `_clusters.output_folders`."""

from __future__ import annotations

from .._clusters.output_folders import remember as remember
