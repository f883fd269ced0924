"""The one place where the versions that we install on nodes are pinned."""

from __future__ import annotations

RAY_VERSION = "2.61.0"
# The Pythons for which that Ray has wheels, and the one to download for an image that has none.
RAY_PYTHONS = ("3.11", "3.14")
FALLBACK_PYTHON = "3.12"

UV_VERSION = "0.13.15"
# For each kind of machine: the platform in its wheel's name, and that wheel's SHA-256.
UV_WHEELS = {
    "linux-x86_64": (
        "manylinux2014_x86_64.manylinux_2_17_x86_64",
        "58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28",
    ),
    "linux-aarch64": (
        "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
        "90cdd39dec3db716a6cfcc3b90747c380c47ec5b5996f3c68df472f58ec34e77",
    ),
}
