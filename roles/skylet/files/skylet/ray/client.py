"""What a program needs in its environment to find and join this cluster's Ray."""

from __future__ import annotations

from pathlib import Path

from ..layout import Layout, read_json


def variables(layout: Layout, node_folder: Path | str) -> dict[str, str]:
    """`node_folder` is the node's folder as that program sees it."""
    address = read_json(layout.ray, {}).get("address")
    return {
        **({"RAY_ADDRESS": address} if address else {}),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(Path(node_folder) / layout.token.name),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Hosts of one release differ in Python's patch number after any update, and Ray works across that.
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    }
