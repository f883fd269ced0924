"""The verb `workers`: a head's list of its workers, on a cluster that only roles have built."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ..base.call import Call, handles
from ..base.config import Config, load_config, store_config
from ..base.errors import SkyletError
from ..base.layout import Layout, locked
from ..features.autostop.clocks import uptime
from ..host import service
from ..protocol.core import ErrorKind
from ..protocol.node import WORKERS, WorkersRequest, WorkersResult
from ..protocol.ray import Peer

# Three beats of a living worker.
LISTEN_SECONDS = 6


@handles(WORKERS)
def update(call: Call[WorkersRequest]) -> WorkersResult:
    """Adds or moves one worker, and forgets others if they are silent. A launch's list is left as it is."""
    layout, args = call.layout, call.args
    gone = _silent(layout, args.get("forget", ()))
    if args.get("check"):
        return _result(*_lists(load_config(layout), args.get("join"), gone))
    # Workers join at the same moment.
    with locked(layout.configure_lock):
        config = load_config(layout)
        before, after = _lists(config, args.get("join"), gone)
        if before != after:
            store_config(layout, config._replace(peers=[*config.peers[:1], *after]))
    return _result(before, after)


def _lists(config: Config, joining: Peer | None, gone: set[str]) -> tuple[list[Peer], list[Peer]]:
    """Returns the workers before and after. They are in the order of their names, whichever came first."""
    if not config.is_head:
        raise SkyletError("this host is a worker, and only a head has workers.", ErrorKind.NOT_HEAD)
    before = list(config.peers[1:])
    if config.provider:
        return before, before
    after = [peer for peer in before if peer["name"] not in gone]
    if joining:
        if joining["name"] == config.name or joining["ip"] == config.address:
            raise SkyletError(
                f"the worker {joining['name']} at {joining['ip']} has the name or the address of this head. "
                "Check that they are two hosts, and set skylet_address on one with several networks."
            )
        # The same name is the same worker at a new address. Another at that address has been replaced.
        after = [joining, *(peer for peer in after if peer["name"] != joining["name"] and peer["ip"] != joining["ip"])]
    return before, sorted(after, key=lambda peer: peer["name"])


def _result(before: list[Peer], after: list[Peer]) -> WorkersResult:
    return {
        "removed": [peer for peer in before if peer not in after],
        "added": [peer for peer in after if peer not in before],
    }


def _silent(layout: Layout, names: Sequence[str]) -> set[str]:
    """Only a new beat counts: the daemon still has the last one of a worker that has just been switched off."""
    silent, began = set(names), uptime()
    while silent and uptime() < began + LISTEN_SECONDS and (report := service.report(layout)):
        silent -= {name for name, beat in report["workers"].items() if beat.get("heard_at", began) >= began}
        time.sleep(0.1)
    return silent
