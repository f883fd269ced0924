"""Answer one call with the skylet archive that comes first on stdin, and leave nothing. It is sent as text."""

import io
import os
import subprocess
import sys
import tempfile
import zipfile


def answer(version: str, size: int) -> int:
    data = sys.stdin.buffer.read()
    with tempfile.TemporaryDirectory(prefix="muster-") as folder, zipfile.ZipFile(io.BytesIO(data[:size])) as archive:
        # skylet takes its version from its folder's name.
        code = os.path.join(folder, version)
        archive.extractall(code)
        return subprocess.run([sys.executable, "-I", "-S", "-B", code], input=data[size:], check=False).returncode


if __name__ == "__main__":
    sys.exit(answer(sys.argv[1], int(sys.argv[2])))
