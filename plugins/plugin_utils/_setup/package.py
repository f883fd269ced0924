"""skylet as the one archive that is sent to nodes."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from functools import cache
from pathlib import Path

FILES = Path(__file__).resolve().parents[3] / "roles" / "skylet" / "files"
TEMPLATES = FILES.with_name("templates")
_LIBRARY = Path(__file__).resolve().parents[2] / "module_utils"

# `current` is a link that an upgrade moves, so a program binds itself to the real folder before its first import.
ENTRY = b"""import os, sys
sys.path[0] = os.path.realpath(sys.path[0])
from skylet.__main__ import main
sys.exit(main())
"""


@cache
def _sources() -> dict[str, bytes]:
    """By name in the archive. The link `skylet/protocol` serves only the development tools, and is not followed."""
    paths = {
        **{path.relative_to(FILES): path for path in _programs_in(FILES / "skylet")},
        **{Path("skylet/protocol", path.name): path for path in _programs_in(_LIBRARY / "_skylet" / "protocol")},
        **{path.relative_to(_LIBRARY): path for path in _LIBRARY.glob("_providers/*/on_node.py")},
        **{Path("templates", path.name): path for path in TEMPLATES.glob("*.j2")},
    }
    return {"__main__.py": ENTRY, **{name.as_posix(): paths[name].read_bytes() for name in sorted(paths)}}


def _programs_in(folder: Path) -> list[Path]:
    return [
        Path(parent, name) for parent, __, names in os.walk(folder) for name in names if name.endswith((".py", ".sh"))
    ]


@cache
def version() -> str:
    """Returns a digest of the archive's files, which names its folder on a node."""
    digest = hashlib.sha256()
    for name, content in _sources().items():
        digest.update(name.encode() + b"\0" + content)
    return digest.hexdigest()[:12]


@cache
def archive() -> bytes:
    """Returns skylet, its protocol, its templates and each provider's `on_node.py` as a zip file."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in _sources().items():
            file.writestr(name, content)
    return buffer.getvalue()


def installer() -> str:
    """Returns the text of the program that unpacks the archive on a node."""
    return (FILES / "install_skylet.py").read_text()
