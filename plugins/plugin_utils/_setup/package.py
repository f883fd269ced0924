"""skylet as the one archive that is sent to nodes."""

from __future__ import annotations

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

FILES = Path(__file__).resolve().parents[3] / "roles" / "skylet" / "files"

# `current` is a link that an upgrade moves, so a program binds itself to the real folder before its first import.
ENTRY = b"""import os, sys
sys.path[0] = os.path.realpath(sys.path[0])
from skylet.__main__ import main
sys.exit(main())
"""


@cache
def _sources() -> dict[str, bytes]:
    paths = sorted(path for path in (FILES / "skylet").rglob("*") if path.suffix in (".py", ".sh"))
    return {"__main__.py": ENTRY, **{path.relative_to(FILES).as_posix(): path.read_bytes() for path in paths}}


@cache
def version() -> str:
    digest = hashlib.sha256()
    for name, content in _sources().items():
        digest.update(name.encode() + b"\0" + content)
    return digest.hexdigest()[:12]


def archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in _sources().items():
            file.writestr(name, content)
    return buffer.getvalue()


def installer() -> str:
    return (FILES / "install_skylet.py").read_text()
