"""Blocks of ports for local nodes, shared out among every state folder of this user.

The blocks lie above the ports that the user's own Ray takes by default (up to 19999) and below the ephemeral range.
A claim is a link, named after the block, to the node's `running` marker. It lapses by itself when the marker goes,
whether the node stopped, was deleted or had its whole state folder removed.
"""

from __future__ import annotations

import fcntl
import os
import socket
import time
from collections.abc import Collection
from pathlib import Path

from ..._base.sockets import short_name, socket_root
from ..._provision.errors import ProvisionError

BLOCK_SIZE = 320
BLOCKS = range(20000, 32768 - BLOCK_SIZE, BLOCK_SIZE)
# A node that has listened on nothing this long after its start was abandoned. Its block is the last to be reused.
_ABANDONED_AFTER = 600


def address_of(first_port: int) -> str:
    """Returns a loopback address for the block. Ray tells nodes apart by address, and will not use 127.0.0.1."""
    return f"127.0.0.{BLOCKS.index(first_port) + 2}"


def claim_block(marker: Path, preferred: int | None, avoid: Collection[int]) -> int:
    """Claims a block for the node with this marker, `preferred` if it is free. Raises ProvisionError if none is."""
    claims = socket_root() / "ports"
    claims.mkdir(exist_ok=True)
    with (claims / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if preferred is not None and _holder(claims, preferred) == marker:
            return preferred
        first = _choose(claims, marker, preferred, avoid)
        marker.touch()
        (claims / str(first)).unlink(missing_ok=True)
        (claims / str(first)).symlink_to(marker)
    return first


def _choose(claims: Path, marker: Path, preferred: int | None, avoid: Collection[int]) -> int:
    # Other users' claims cannot be seen, so each user begins the search somewhere else.
    start = int(short_name(os.getuid()), 16) % len(BLOCKS)
    order = [*([preferred] if preferred in BLOCKS else []), *BLOCKS[start:], *BLOCKS[:start]]
    candidates = [first for first in order if first is not None and first not in avoid]
    unclaimed = [first for first in candidates if _holder(claims, first) is None]
    abandoned = [first for first in candidates if first not in unclaimed and _age(claims, first) > _ABANDONED_AFTER]
    for first in (*unclaimed, *abandoned):
        if (first == preferred and marker.exists() and first in unclaimed) or _is_unused(first):
            return first
    raise ProvisionError(
        f"No block of {BLOCK_SIZE} ports is free between {BLOCKS.start} and {BLOCKS[-1] + BLOCK_SIZE - 1}: this "
        f"machine has room for {len(BLOCKS)} running local nodes. Ask for fewer, or stop another local cluster."
    )


def _holder(claims: Path, first: int) -> Path | None:
    claim = claims / str(first)
    return claim.readlink() if claim.exists() else None


def _age(claims: Path, first: int) -> float:
    return time.time() - (claims / str(first)).lstat().st_mtime


def _is_unused(first: int) -> bool:
    return all(_can_bind(port) for port in range(first, first + BLOCK_SIZE))


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
