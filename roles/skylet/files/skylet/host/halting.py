"""The mark that keeps a halted node from starting its daemon, Ray or a job."""

from __future__ import annotations

from contextlib import suppress

from ..base import processes
from ..base.config import load_config
from ..base.layout import Layout
from ..protocol.core import decode
from ..protocol.node import HaltReason


def mark(layout: Layout, why: HaltReason) -> None:
    """Marks the node as halted, unless it is. A full disk must not keep a node up, so this never raises."""
    with suppress(OSError):
        if not layout.halted.exists():
            layout.halted.write_text(f"{why}\n{processes.boot_id()}")


def halt_reason(layout: Layout) -> HaltReason | None:
    """Returns why the node is halted, or None if it is not."""
    if not layout.halted.exists():
        return None
    return decode(HaltReason, layout.halted.read_text().partition("\n")[0]) or HaltReason.STOP


def lift_halt(layout: Layout) -> bool:
    """Lets the node run again, which counts as a boot for autostop. Says whether it was halted."""
    if not layout.halted.exists():
        return False
    layout.clocks.unlink(missing_ok=True)
    layout.halted.unlink(missing_ok=True)
    return True


def lift_halt_after_boot(layout: Layout) -> None:
    """Lifts a rented node's halt from an earlier boot: one started from the cloud's console must have its autostop."""
    with suppress(FileNotFoundError):
        if load_config(layout).is_rented and not layout.halted.read_text().endswith(processes.boot_id()):
            lift_halt(layout)
