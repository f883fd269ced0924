"""Prints the packages that came from the local paths in the arguments, as JSON. It imports nothing of skylet."""

from __future__ import annotations

import json
import os
import re
import sys
from importlib import metadata
from urllib.parse import unquote, urlsplit


def installed_from(paths: list[str]) -> list[str]:
    places = set(map(os.path.realpath, paths))
    # A package from a folder of wheels does not record where it came from.
    files = [name for path in paths if os.path.isdir(path) for name in os.listdir(path)]
    offered = {_normal(re.split(r"-\d", name)[0]) for name in files if name.endswith((".whl", ".tar.gz", ".zip"))}
    names = set()
    for package in metadata.distributions():
        url = json.loads(package.read_text("direct_url.json") or "{}").get("url", "")
        name = _normal(package.metadata["Name"] or "")
        if name in offered or (url.startswith("file:") and os.path.realpath(unquote(urlsplit(url).path)) in places):
            names.add(name)
    return sorted(names)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


if __name__ == "__main__":
    sys.stdout.write("\n" + json.dumps(installed_from(sys.argv[1:])))
