"""How a target differs from a manifest. A sync acts on these verdicts, and a dry run reports them.

source changed | node changed | result
no             | yes          | the node's version stays
yes            | no           | replaced
yes            | yes          | replaced, and the node's version is kept under ~/.muster/replaced
removed        | no           | removed
removed        | yes          | stays
"""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from ...protocol.files import FileSet
from .ledger import Ledger, content, signature_of, stamp_of

MOST_NAMED = 8


class Verdict(Enum):
    SAME = auto()
    OTHER_MODE = auto()
    BLOCKED = auto()  # the node has a folder, and the source has none
    KEPT = auto()  # changed on the node only
    WRITTEN = auto()


class Comparison:
    """Compares what is in place with a file set. It only reads."""

    def __init__(self, ledger: Ledger, file_set: FileSet) -> None:
        self.ledger = ledger
        self.manifest, self.results = file_set["entries"], set(file_set["results"])

    def foresee(self) -> str:
        """Returns what a sync would do, as `summarise` puts it."""
        removed: set[str] = set()
        for path in self._outdated():
            with suppress(OSError):
                inside = os.listdir(self.ledger.locate(path)) if self._sent(path) == "d" else []
                if self._may_remove(path) and removed.issuperset(os.path.join(path, name) for name in inside):
                    removed.add(path)
        written = [path for path, new in self.manifest.items() if path in removed or self._would_write(path, new)]
        return self.summarise(written, removed, self.ledger.entries)

    def summarise(self, written: Sequence[str], removed: Collection[str], sent_before: Collection[str]) -> str:
        """Names the paths that a sync touches. It is empty if there are none."""
        kinds = {
            "new": [path for path in written if path not in sent_before],
            "changed": [path for path in written if path in sent_before],
            "removed": sorted(set(removed).difference(written)),
        }
        own = os.path.basename(self.ledger.root)
        return "; ".join(
            f"{kind}: {name_some([path or own for path in paths])}" for kind, paths in kinds.items() if paths
        )

    def _would_write(self, path: str, signature: str) -> bool:
        if not path and signature == "d" and not os.path.lexists(self.ledger.root):
            return False  # The target's folder is made before the sync, which does not count it.
        try:
            return self._judge(path, signature)[0] in (Verdict.OTHER_MODE, Verdict.WRITTEN)
        except PermissionError:  # Only a sync becomes root to look.
            return self._sent(path) != signature

    def _judge(self, path: str, signature: str) -> tuple[Verdict, str | None]:
        """Returns what is to become of a path of the manifest, and the signature of what is there."""
        sent = self._sent(path)
        # A link that the node has to a folder, such as one on a bigger disk, counts as that folder.
        found = "d" if signature == "d" and os.path.isdir(self.ledger.locate(path)) else self._found(path)
        if content(found) == content(signature):
            return Verdict.SAME if signature in (found, sent) else Verdict.OTHER_MODE, found
        if found == "d":
            return Verdict.BLOCKED, found
        is_own = found and signature != "d" and content(sent) == content(signature)
        return Verdict.KEPT if is_own else Verdict.WRITTEN, found

    def _outdated(self) -> list[str]:
        """What was sent and is wanted no more, or as another kind. Deepest first, so that folders empty in turn."""
        entries = self.ledger.entries
        return [
            path for path in sorted(entries, reverse=True) if self.manifest.get(path, "?")[0] != entries[path][0][0]
        ]

    def _may_remove(self, path: str) -> bool:
        return not self._is_result(path) and content(self._found(path)) == content(self._sent(path))

    def _is_result(self, path: str) -> bool:
        return bool(self.results) and any(str(place) in self.results for place in (path, *Path(path).parents))

    def _sent(self, path: str) -> str | None:
        return self.ledger.entries[path][0] if path in self.ledger.entries else None

    def _found(self, path: str) -> str | None:
        signature, stamp = self.ledger.entries.get(path, ("", ""))
        final = self.ledger.locate(path)
        return signature if stamp and stamp == stamp_of(final) else signature_of(final)


def name_some(paths: Sequence[str]) -> str:
    """Returns the first few paths for a message, with a count of the rest."""
    shown = [path if path.isprintable() else ascii(path) for path in paths[:MOST_NAMED]]
    return ", ".join(shown) + (f" and {len(paths) - MOST_NAMED} more" if len(paths) > MOST_NAMED else "")
