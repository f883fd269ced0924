"""What skylet runs on the controller: `serve FOLDER`, or `answer FOLDER` with a request on standard input."""

from __future__ import annotations

import json
import os
import sys
import traceback
from pathlib import Path


def main() -> None:
    action, root = sys.argv[1], Path(sys.argv[2])
    if action == "answer":
        from .requests import answer

        sys.stdout.buffer.write(answer(root, json.load(sys.stdin)))
        return
    try:
        from .service import serve

        serve(root)
    finally:
        # Worker threads would keep a broken service alive, and skylet from starting another.
        traceback.print_exc()
        os._exit(1)
