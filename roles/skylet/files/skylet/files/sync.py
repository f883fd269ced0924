"""The verbs through which the controller sends files, and the step that stands for them in a launch."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import host, rpc, steps
from ..docker.container import Container
from ..errors import SkyletError
from ..hinted import HintedStep
from ..layout import Layout, locked, read_json
from ..rpc import Call
from .ledger import Ledger, signature_of, stamp_of
from .places import Place, host_location, link_into, place_of
from .receiver import Receiver


def _ledger(layout: Layout, target: str) -> Ledger:
    return Ledger(layout, host_location(layout, target))


def _is_stale(ledger: Ledger, digest: str | None) -> bool:
    """With no digest, whatever the node was last sent will do."""
    if digest is None:
        return ledger.digest is None or not os.path.lexists(ledger.root)
    return ledger.digest != digest or not ledger.is_whole()


def stale(call: Call) -> dict[str, Any]:
    """Those of `digests` (by target) that need a sync. Earlier steps may still change where targets are."""
    if steps.is_running(call.layout):
        return {"wait": True}
    progress = read_json(call.layout.steps / "progress.json", {})
    has_failed = progress.get("run") == call.args["run"] and progress["failure"]
    digests = {} if has_failed else call.args["digests"]
    return {"stale": [target for target in digests if _is_stale(_ledger(call.layout, target), digests[target])]}


def plan(call: Call) -> dict[str, Any]:
    def work(place: Place) -> dict[str, Any]:
        return Receiver(call.layout, place).plan(call.args["digest"], json.loads(zlib.decompress(call.payload)))

    return _with_rights(call, "files_plan", work)


def put(call: Call) -> dict[str, Any]:
    """`pieces` lists path, signature, offset and length for the bytes of the payload."""

    def work(place: Place) -> dict[str, Any]:
        receiver = Receiver(call.layout, place)
        data = memoryview(zlib.decompress(call.payload) if call.args["compressed"] else call.payload)
        for path, signature, offset, length in call.args["pieces"]:
            receiver.write(path, signature, offset, data[:length])
            data = data[length:]
        if call.args["last"]:
            receiver.finish(call.args["digest"])
        return {}

    return _with_rights(call, "files_put", work)


def manifest(call: Call) -> dict[str, Any]:
    """What this node was sent, as it is now, for a new node whose controller does not have the files."""

    def work(place: Place) -> dict[str, Any]:
        ledger = Ledger(call.layout, place.path)
        found = {
            path: signature if stamp == stamp_of(ledger.locate(path)) else signature_of(ledger.locate(path))
            for path, (signature, stamp) in ledger.entries.items()
        }
        if ledger.entries.get("", [""])[0] == "d" and place.path.is_dir():
            found[""] = "d"
        return {"manifest": {path: found[path] for path in sorted(found) if found[path] not in (None, "special")}}

    return _with_rights(call, "files_manifest", work)


def read(call: Call) -> dict[str, Any]:
    def work(place: Place) -> dict[str, Any]:
        parts = []
        for path, _signature, offset, length in call.args["pieces"]:
            with open(place.path / path, "rb") as file:
                file.seek(offset)
                parts.append(file.read(length).ljust(length, b"\0"))
        call.reply_payload = b"".join(parts)
        return {}

    return _with_rights(call, "files_read", work)


def _with_rights(call: Call, verb: str, work: Callable[[Place], dict[str, Any]]) -> dict[str, Any]:
    if decided := call.args.get("place"):
        return work(Place(Path(decided["path"]), (decided["uid"], decided["gid"])))
    place = place_of(call.layout, call.args["target"])
    with locked(Ledger.file_for(call.layout, place.path).with_suffix(".lock")):
        if not place.needs_root:
            try:
                return work(place)
            except PermissionError:
                # Something inside is root's, such as a folder that setup made with sudo.
                if host.is_local(call.layout) or not host.can_be_root():
                    raise
        return _as_root(call, verb, place)


def _as_root(call: Call, verb: str, place: Place) -> dict[str, Any]:
    decided = {"path": str(place.path), "uid": place.owner[0], "gid": place.owner[1]}
    request = json.dumps({"verb": verb, "args": {**call.args, "place": decided}}).encode() + b"\n" + call.payload
    purpose = f"write to {call.args['target']}"
    output = host.output_of(host.skylet_as_root(call.layout, purpose), purpose, request, timeout=3600)
    line, _, call.reply_payload = output.partition(rpc.MARKER)[2].partition(b"\n")
    reply = json.loads(line)
    if "error" in reply:
        raise SkyletError(reply["error"], reply["kind"])
    return dict(reply["result"])


class FilesStep(HintedStep):
    """The files come through the verbs above. What is left to do is to show them to the container."""

    def inputs(self) -> object:
        container = Container.load(self.layout)
        return container and [container.id, [_ledger(self.layout, name).digest for name in self.settings["targets"]]]

    def is_intact(self) -> bool:
        return not any(_is_stale(_ledger(self.layout, name), digest) for name, digest in self.hints["digests"].items())

    def apply(self) -> None:
        if container := Container.load(self.layout):
            for target in self.settings["targets"]:
                link_into(container, target)


class SkyWorkdirStep(HintedStep):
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
        elif host.attempt(["sh", "-c", self.LINK], env={**os.environ, "HOME": str(self.layout.home)}).returncode:
            raise SkyletError("~/sky_workdir and ~/workdir are different folders on this node. Move one of them away.")
