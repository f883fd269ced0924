"""Ray's wheel with its bytecode inside and nothing compressed.

Every test node installs Ray afresh. Inflating and compiling it would be most of the suite's time.
"""

import base64
import hashlib
import importlib.util
import marshal
import sys
import warnings
import zipfile
from pathlib import Path, PurePosixPath

PACKAGES = ("aiohttp", "grpcio", "opentelemetry", "protobuf", "pydantic", "ray", "requests", "urllib3")
_NEVER_IMPORTED = ("ray/rllib/", "ray/serve/", "ray/llm/", "ray/tune/", "ray/data/", "ray/train/")
# Such a file is used whatever the source's time, which an installer does not keep.
_UNCHECKED_HASH = (1).to_bytes(4, "little")


def precompile(wheel: Path, target: Path) -> None:
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(target, "w") as packed:
        record = next(name for name in source.namelist() if name.count("/") == 1 and name.endswith(".dist-info/RECORD"))
        lines = source.read(record).decode().splitlines()
        for entry in source.infolist():
            if entry.filename == record:
                continue
            content = source.read(entry)
            packed.writestr(entry, content, zipfile.ZIP_STORED)
            if entry.filename.endswith(".py") and not entry.filename.startswith(_NEVER_IMPORTED):
                path = PurePosixPath(entry.filename)
                name = f"{path.parent}/__pycache__/{path.stem}.{sys.implementation.cache_tag}.pyc"
                bytecode = _compile(content, entry.filename)
                packed.writestr(name, bytecode)
                digest = base64.urlsafe_b64encode(hashlib.sha256(bytecode).digest()).rstrip(b"=").decode()
                lines.append(f"{name},sha256={digest},{len(bytecode)}")
        packed.writestr(record, "\n".join(lines) + "\n")


def _compile(source: bytes, name: str) -> bytes:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code = compile(source, name, "exec", dont_inherit=True)
    return importlib.util.MAGIC_NUMBER + _UNCHECKED_HASH + importlib.util.source_hash(source) + marshal.dumps(code)
