"""The verbs through which the controller sends files, and the step that stands for them in a launch."""

from __future__ import annotations

import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json
from ...host import system
from ...host.container import Container
from ...protocol.core import MARKER
from ...steps.step import HintedStep, steps_are_running
from .ledger import Ledger, signature_of, stamp_of
from .places import Place, host_location, link_into, place_of
from .receiver import Receiver
from .stage import SYNC, Stage, is_live


def ledger_of(layout: Layout, target: str) -> Ledger:
    return Ledger(layout, host_location(layout, target))


def _is_stale(ledger: Ledger, digest: str | None) -> bool:
    """With no digest, whatever the node was last sent will do."""
    if digest is None:
        return ledger.digest is None or not os.path.lexists(ledger.root)
    return ledger.digest != digest or not ledger.is_whole()


def stale(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Those of `digests` (by target) that need a sync. Earlier steps may still change where targets are."""
    if steps_are_running(call.layout):
        return {"wait": True}
    progress = read_json(call.layout.steps / "progress.json", {})
    has_failed = progress.get("run") == call.args["run"] and progress["failure"]
    digests = {} if has_failed else call.args["digests"]
    return {"stale": [target for target in digests if _is_stale(ledger_of(call.layout, target), digests[target])]}


def hold(layout: Layout, owner: str, target: str, digest: str) -> bool:
    """Claims the files with that digest, if they are what is in place."""
    root = host_location(layout, target)
    with locked(_lock_for(layout, root)):
        stage = Stage(layout, root)
        is_there = stage.knows(digest) and not _is_stale(Ledger(layout, root), digest)
        if is_there:
            stage.claim(owner, target, digest)
    return is_there


def plan(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Claims the manifest in the payload for `owner`, and names the files that are `wanted` for it."""

    def claim(stage: Stage) -> None:
        stage.describe(call.args["digest"], call.payload)
        stage.claim(call.args["owner"], call.args["target"], call.args["digest"])

    def work(place: Place) -> dict[str, Any]:
        receiver = Receiver(call.layout, place, call.args["owner"])
        if wanted := receiver.wanted():
            receiver.stage.prepare(place, receiver.manifest[""] == "d")
        return {"wanted": wanted}

    with _given_up_on_failure(call):
        return with_rights(call, "files_plan", work, claim)


def put(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """`pieces` lists path, signature, offset and length for the bytes of the payload."""

    def work(place: Place) -> dict[str, Any]:
        stage = Stage(call.layout, place.path)
        data = memoryview(zlib.decompress(call.payload) if call.args["compressed"] else call.payload)
        for path, signature, offset, length in call.args["pieces"]:
            stage.write(call.args["owner"], path, signature, offset, data[:length])
            data = data[length:]
        return {}

    with _given_up_on_failure(call):
        return with_rights(call, "files_put", work, lambda stage: stage.renew(call.args["owner"]))


def apply(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Puts what `owner` has claimed in place. That ends the claim of a sync, and not that of a submission."""
    owner = call.args["owner"]
    with _given_up_on_failure(call):
        done = with_rights(call, "files_apply", lambda place: Receiver(call.layout, place, owner).apply())
    if "place" not in call.args:
        _release(call.layout, call.args["target"], owner if owner.startswith(SYNC) else None)
    return done


def prune(call: Call[dict[str, Any]]) -> dict[str, Any]:
    def work(place: Place) -> dict[str, Any]:
        Stage(call.layout, place.path).prune(Ledger(call.layout, place.path).digest)
        return {}

    return with_rights(call, "files_prune", work)


def ended_claims(layout: Layout) -> list[Path]:
    return [claim for claim in layout.root.glob("files/*/*.claim") if not is_live(layout, claim)]


def sweep(layout: Layout) -> None:
    """Deletes what was kept for claims that have ended."""
    for claim in ended_claims(layout):
        with suppress(OSError, SkyletError):
            root = host_location(layout, target := json.loads(claim.read_bytes())["target"])
            if Stage(layout, root).folder != claim.parent:
                shutil.rmtree(claim.parent)  # It was for the place that the target had in another container.
                continue
            with locked(_lock_for(layout, root)), suppress(PermissionError):
                Stage(layout, root).prune(Ledger(layout, root).digest)
            if claim.exists():
                prune(Call(layout, {"target": target}))


def _release(layout: Layout, target: str, owner: str | None) -> None:
    with suppress(OSError, SkyletError):
        if owner:
            Stage(layout, host_location(layout, target)).release(owner)
        prune(Call(layout, {"target": target}))


@contextmanager
def _given_up_on_failure(call: Call[dict[str, Any]]) -> Iterator[None]:
    """What a failed transfer has staged may be what fills the disk."""
    try:
        yield
    except (OSError, SkyletError):
        if "place" not in call.args:
            _release(call.layout, call.args["target"], call.args["owner"])
        raise


def manifest(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """For a new node: what this one keeps for `owner`, or else `paths` or what it was sent, as that is now."""

    def work(place: Place) -> dict[str, Any]:
        ledger, stage = Ledger(call.layout, place.path), Stage(call.layout, place.path)
        described = stage.manifest(stage.digest_for(owner)) if (owner := call.args.get("owner")) else {}
        wanted = described.get("entries") or dict.fromkeys(call.args.get("paths") or ledger.entries, "")

        def find(path: str) -> str | None:
            if wanted[path] and (not wanted[path].startswith("f:") or stage.has(path, wanted[path])):
                return str(wanted[path])
            signature, stamp = ledger.entries.get(path, ("", ""))
            is_top_folder = not path and place.path.is_dir()
            if is_top_folder or (stamp and stamp == stamp_of(ledger.locate(path))):
                return "d" if is_top_folder else signature
            return signature_of(ledger.locate(path))

        found = {path: signature for path in sorted(wanted) if (signature := find(path)) not in (None, "", "special")}
        return {"manifest": found, "results": described.get("results", [])}

    return with_rights(call, "files_manifest", work)


def read(call: Call[dict[str, Any]]) -> dict[str, Any]:
    def work(place: Place) -> dict[str, Any]:
        stage, parts = Stage(call.layout, place.path), []
        for path, signature, offset, length in call.args["pieces"]:
            with open(
                stage.file_for(path, signature) if stage.has(path, signature) else place.path / path, "rb"
            ) as file:
                file.seek(offset)
                parts.append(file.read(length).ljust(length, b"\0"))
        call.reply_payload = b"".join(parts)
        return {}

    return with_rights(call, "files_read", work)


def with_rights(
    call: Call[dict[str, Any]],
    verb: str,
    work: Callable[[Place], dict[str, Any]],
    first: Callable[[Stage], None] | None = None,
) -> dict[str, Any]:
    """Does `work` under the target's lock, through sudo if it must. `first` is done as the login user."""
    if decided := call.args.get("place"):
        return work(Place(Path(decided["path"]), (decided["uid"], decided["gid"])))
    place = place_of(call.layout, call.args["target"])
    with locked(_lock_for(call.layout, place.path)):
        if first:
            first(Stage(call.layout, place.path))
        if not place.needs_root:
            try:
                return work(place)
            except PermissionError:
                # Something inside is root's, such as a folder that setup made with sudo.
                if system.is_local(call.layout) or not system.can_be_root():
                    raise
        return _as_root(call, verb, place)


def _lock_for(layout: Layout, root: Path) -> Path:
    return Ledger.file_for(layout, root).with_suffix(".lock")


def _as_root(call: Call[dict[str, Any]], verb: str, place: Place) -> dict[str, Any]:
    decided = {"path": str(place.path), "uid": place.owner[0], "gid": place.owner[1]}
    request = json.dumps({"verb": verb, "args": {**call.args, "place": decided}}).encode() + b"\n" + call.payload
    purpose = f"write to {call.args['target']}"
    output = system.output_of(system.skylet_as_root(call.layout, purpose), purpose, request, timeout=3600)
    line, _, call.reply_payload = output.partition(MARKER)[2].partition(b"\n")
    reply = json.loads(line)
    if "error" in reply:
        raise SkyletError(reply["error"], reply["kind"])
    return dict(reply["result"])


class FilesStep(HintedStep[dict[str, Any]]):
    """The files come through the verbs above. What is left to do is to show them to the container."""

    def inputs(self) -> object:
        container = Container.load(self.layout)
        return container and [container.id, [ledger_of(self.layout, name).digest for name in self.settings["targets"]]]

    def is_intact(self) -> bool:
        return not any(
            _is_stale(ledger_of(self.layout, name), digest) for name, digest in self.hints["digests"].items()
        )

    def apply(self) -> None:
        if container := Container.load(self.layout):
            for target in self.settings["targets"]:
                link_into(container, target)


class SkyWorkdirStep(HintedStep[dict[str, Any]]):
    """Makes ~/sky_workdir and ~/workdir one folder, whichever of them exists already."""

    LINK = """cd && if [ -d sky_workdir ] && [ ! -L sky_workdir ]; then
  { [ ! -e workdir ] || rmdir workdir 2>/dev/null; } && ln -s sky_workdir workdir || [ workdir -ef sky_workdir ]
else mkdir -p workdir && ln -sfn workdir sky_workdir; fi"""

    def inputs(self) -> object:
        container = Container.load(self.layout)
        return container and container.id

    def apply(self) -> None:
        if container := Container.load(self.layout):
            container.as_root(["env", f"HOME={container.home}", "sh", "-c", self.LINK], "link ~/sky_workdir")
        elif system.attempt(["sh", "-c", self.LINK], env={**os.environ, "HOME": str(self.layout.home)}).returncode:
            raise SkyletError("~/sky_workdir and ~/workdir are different folders on this node. Move one of them away.")
