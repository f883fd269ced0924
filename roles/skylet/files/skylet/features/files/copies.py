"""Copies of buckets. A node that makes its copy later than the head is then brought in line with the head's."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...base.layout import Layout, read_json, write_json
from ...host import system
from ...host.container import Container
from ...steps.step import HintedStep, last_applied
from ..queue.activity import refuse_while_busy
from .ledger import Ledger
from .mounts import make_folder
from .places import Place, hand_over, host_location, link_into, place_of
from .receiver import name_some
from .sync import with_rights


def _record_file(layout: Layout, target: str) -> Path:
    return Ledger.file_for(layout, host_location(layout, target)).with_suffix(".copy")


def _stamp(path: Path) -> list[int] | None:
    """Its size, and its time of modification, which rclone takes from the bucket."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _names_in(layout: Layout, source: str) -> list[str]:
    from . import buckets

    arguments = ["lsjson", buckets.remote(source), "--recursive", "--files-only", "--no-modtime", "--no-mimetype"]
    return [entry["Path"] for entry in json.loads(buckets.rclone(layout, arguments, f"list {source}"))]


class CopiesStep(HintedStep[dict[str, Any]]):
    """`copies` is a list of target and source. With the hint `follows`, the controller goes on with `align`."""

    def inputs(self) -> object:
        container = Container.load(self.layout)
        return container and container.id

    def is_intact(self) -> bool:
        targets = [copy["target"] for copy in self.settings["copies"]]
        return all(
            os.path.lexists(host_location(self.layout, target))
            and not _record_file(self.layout, target).with_suffix(".unaligned").exists()
            for target in targets
        )

    def apply(self) -> None:
        earlier = (last_applied(self.layout, self.name) or {}).get("settings", {}).get("copies", [])
        sources = {copy["target"]: copy["source"] for copy in earlier}
        for copy in self.settings["copies"]:
            if sources.get(copy["target"], copy["source"]) != copy["source"]:
                refuse_while_busy(self, f"copying another source to {copy['target']}")
        for copy in self.settings["copies"]:
            self.say(f"Copying {copy['source']} to {copy['target']}")
            self._copy(copy["source"], copy["target"])

    def _copy(self, source: str, target: str) -> None:
        from . import buckets

        place, container = place_of(self.layout, target), Container.load(self.layout)
        record = _record_file(self.layout, target)
        is_new = not os.path.lexists(place.path)
        make_folder(place, place.path.parent)
        if self.hints.get("follows"):
            write_json(record.with_suffix(".unaligned"), True)
        buckets.download(self.layout, source, place)
        if not os.path.lexists(place.path):
            raise SkyletError(f"there is nothing at {source}. Check the address.")
        if container:
            hand_over(container, place.path)
            link_into(container, target)
        elif place.needs_root and is_new:
            owner = "{}:{}".format(*place.owner)
            self.run(system.as_root(["chown", "-R", owner, str(place.path)], "change owners"), "chown")
        # A copy deletes nothing, so what an earlier one brought is still part of it.
        names = {*read_json(record, {}), *(_names_in(self.layout, source) if place.path.is_dir() else [""])}
        write_json(record, {name: stamp for name in names if (stamp := _stamp(place.path / name))})
        if not self.hints.get("follows"):
            record.with_suffix(".unaligned").unlink(missing_ok=True)


def read_record(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """The `files` of the copy as it was made. With `since`, they may not be all, and that is when it was made."""
    layout, root = call.layout, host_location(call.layout, call.args["target"])
    if (files := read_json(_record_file(layout, call.args["target"]))) is not None:
        return {"files": files, "since": None}
    # With no record, it is what has come since the node was set up, and is no newer than the copy.
    set_up, made = (path.stat().st_mtime_ns for path in (layout.token, layout.steps / "done/bucket_copies.json"))
    paths = [Path(folder, name) for folder, _, names in os.walk(root) for name in names] if root.is_dir() else [root]
    older = [path for path in paths if path.lstat().st_ctime_ns >= set_up and path.lstat().st_mtime_ns <= made]
    return {
        "files": {"" if path == root else str(path.relative_to(root)): _stamp(path) for path in older},
        "since": made,
    }


def align(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Deletes what this node has just copied and the head's `files` have not, or not so. Names what is `wanted`."""
    theirs, since = call.args["files"], call.args["since"]
    own = read_json(_record_file(call.layout, call.args["target"]))

    def work(place: Place) -> dict[str, Any]:
        for name, stamp in own.items():
            differs = stamp != theirs[name] if name in theirs else since is None or stamp[1] > since
            if differs and _stamp(place.path / name) == stamp:
                (place.path / name).unlink()
                _remove_empty_folders(place.path, name)
        return {"wanted": [name for name in theirs if not os.path.lexists(place.path / name)]}

    return with_rights(call, "copy_align", work)


def _remove_empty_folders(root: Path, name: str) -> None:
    for folder in list(Path(name).parents)[:-1]:
        if os.listdir(root / folder):
            return
        (root / folder).rmdir()


def settle(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """On the head, with `check`: refuses unless it still has `files`. On the other node: they have arrived."""
    layout, target, files = call.layout, call.args["target"], call.args["files"]

    def work(place: Place) -> dict[str, Any]:
        if not call.args.get("check"):
            # With the head's times, the next copy finds the same files out of date on every node.
            for name, (_, modified) in files.items():
                os.utime(place.path / name, ns=(modified, modified))
        elif lost := [str(place.path / name) for name in files if _stamp(place.path / name) != files[name]]:
            raise SkyletError(
                f"neither the bucket nor the head has {name_some(lost)} as it was copied, so a new node cannot get "
                "the same. To copy the bucket again on every node, pass muster_force=setup."
            )
        return {}

    with_rights(call, "copy_settle", work)
    if not call.args.get("check") and "place" not in call.args:
        record = read_json(_record_file(layout, target))
        root = host_location(layout, target)
        there = {name: stamp for name, stamp in record.items() if os.path.lexists(root / name)}
        write_json(_record_file(layout, target), {**there, **files})
        _record_file(layout, target).with_suffix(".unaligned").unlink(missing_ok=True)
        if container := Container.load(layout):
            link_into(container, target)
    return {}
