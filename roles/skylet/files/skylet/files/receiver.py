"""Brings one target in line with a manifest, without losing anything that a job wrote.

source changed | node changed | result
no             | yes          | the node's version stays
yes            | no           | replaced
yes            | yes          | replaced, and the node's version is kept under ~/.muster/replaced
removed        | no           | removed
removed        | yes          | stays
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import SkyletError
from ..layout import Layout
from .ledger import Ledger, content, signature_of, stamp_of
from .places import Place, adopt, make_folder


class Receiver:
    def __init__(self, layout: Layout, place: Place) -> None:
        self.place = place
        self.ledger = Ledger(layout, place.path)
        self.aside = layout.root.with_name("replaced") / time.strftime("%Y%m%d-%H%M%S")
        self.changes = 0
        self.notes: dict[str, list[str]] = {"kept": [], "blocked": [], "set_aside": []}

    def plan(self, digest: str, manifest: dict[str, str]) -> dict[str, Any]:
        """Do everything that needs no content, and name the files that do."""
        if manifest[""] != "d" and self.place.path.is_dir():
            raise SkyletError(
                f"{self.place.path} is a folder, and its source is a file. End the target with the file's name."
            )
        self._recover(manifest)
        self._remove_old(manifest)
        make_folder(str(self.place.path.parent), self.place)
        awaited = {path: signature for path, signature in manifest.items() if self._converge(path, signature)}
        self.ledger.digest, self.ledger.goal, self.ledger.awaited = None, digest, awaited
        self._save()
        if not awaited:
            self.finish(digest)
        return {"wanted": list(awaited), "changes": self.changes, "aside": str(self.aside), **self.notes}

    def write(self, path: str, signature: str, offset: int, data: memoryview) -> None:
        """A file takes its name only when it is whole and its hash is right."""
        final = self.ledger.locate(path)
        partial = _partial_name(final, signature)
        _, mode, size, expected = signature.split(":")
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)
        if offset + len(data) < int(size):
            return
        found = hashlib.sha256(data).hexdigest() if offset == 0 else str(signature_of(partial)).rpartition(":")[2]
        if found != expected:
            os.unlink(partial)
            raise SkyletError(f"{final} changed on the controller while it was being sent. Run the command again.")
        self._set_owner(partial, final)
        os.chmod(partial, self._mode(mode))
        os.replace(partial, final)

    def finish(self, digest: str) -> None:
        # Otherwise another sync has begun since, and it will finish the job.
        if self.ledger.goal == digest:
            for path, signature in self.ledger.awaited.items():
                self.ledger.record(path, signature)
            self.ledger.digest, self.ledger.goal, self.ledger.awaited = digest, None, {}
            self._save()

    def _save(self) -> None:
        self.ledger.save()
        if os.geteuid() == 0:
            folder = self.ledger.file.parent.stat()
            os.chown(self.ledger.file, folder.st_uid, folder.st_gid)

    def _recover(self, manifest: dict[str, str]) -> None:
        """Take note of the files that an interrupted sync did deliver."""
        for path, signature in self.ledger.awaited.items():
            final = self.ledger.locate(path)
            if content(signature_of(final)) == content(signature):
                self.ledger.record(path, signature)
            if manifest.get(path) != signature:
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.unlink(_partial_name(final, signature))

    def _remove_old(self, manifest: dict[str, str]) -> None:
        """Deepest first, so that a folder is empty when its turn comes, unless a job wrote in it."""
        for path in sorted(self.ledger.entries, reverse=True):
            signature, final = self.ledger.entries[path][0], self.ledger.locate(path)
            if manifest.get(path, "?")[0] == signature[0]:
                continue
            if content(self._found(path)) == content(signature):
                with suppress(OSError):
                    (os.rmdir if signature == "d" else os.unlink)(final)
                    self.changes += 1
            del self.ledger.entries[path]

    def _found(self, path: str) -> str | None:
        signature, stamp = self.ledger.entries.get(path, ("", ""))
        final = self.ledger.locate(path)
        return signature if stamp and stamp == stamp_of(final) else signature_of(final)

    def _converge(self, path: str, signature: str) -> bool:
        """Whether the path still needs its content."""
        final, sent = self.ledger.locate(path), self.ledger.entries.get(path, [None])[0]
        # A link that the node has to a folder, such as one on a bigger disk, counts as that folder.
        found = "d" if signature == "d" and os.path.isdir(final) else self._found(path)
        if content(found) == content(signature):
            if found != signature and sent != signature:
                os.chmod(final, self._mode(signature.split(":")[1]))
                self.changes += 1
        elif found == "d":
            self.notes["blocked"].append(final)
        elif found and signature != "d" and content(sent) == content(signature):
            self.notes["kept"].append(final)
            return False
        else:
            if found and content(found) != content(sent):
                self._set_aside(final)
            if signature.startswith("f:"):
                return True
            self._make(final, signature, found is not None)
        self.ledger.record(path, signature)
        return False

    def _make(self, final: str, signature: str, is_taken: bool) -> None:
        if is_taken:
            os.unlink(final)
        if signature == "d":
            make_folder(final, self.place)
        else:
            os.symlink(signature[2:], final)
            adopt(final, self.place)
        self.changes += 1

    def _set_aside(self, final: str) -> None:
        kept = self.aside / final.lstrip("/")
        while os.path.lexists(kept):
            kept = kept.with_name(kept.name + "~")
        login = self.ledger.file.parent.stat()
        make_folder(str(kept.parent), Place(kept, (login.st_uid, login.st_gid)))
        try:
            os.link(final, kept, follow_symlinks=False)
        except OSError:
            shutil.copy2(final, kept, follow_symlinks=False)
        self.notes["set_aside"].append(final)

    def _set_owner(self, partial: str, final: str) -> None:
        """A file that is replaced keeps its owner: sshd and sudo ignore their settings otherwise."""
        if os.geteuid() == 0:
            old = Path(final).lstat() if os.path.lexists(final) else None
            os.chown(partial, *((old.st_uid, old.st_gid) if old else self.place.owner))

    def _mode(self, text: str) -> int:
        mode = int(text, 8)
        return mode | (0o777 if mode & 0o100 else 0o666) if self.place.open_to_all else mode


def _partial_name(final: str, signature: str) -> str:
    name = hashlib.sha256(os.fsencode(final + signature)).hexdigest()[:16]
    return os.path.join(os.path.dirname(final), f".muster-partial-{name}")
