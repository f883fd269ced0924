"""What skylet runs on the job controller: `serve FOLDER`, or `answer FOLDER` with a request on standard input.

The skylet of any release may run the code of any other, so this module's path and its arguments must stay.
"""

from __future__ import annotations

import os
import sys
import traceback
from pathlib import Path


def main() -> None:
    """Answers one request, or runs the service until it breaks."""
    action, root = sys.argv[1], Path(sys.argv[2])
    if action == "answer":
        from .server.requests import answer

        sys.stdout.buffer.write(answer(root, sys.stdin.buffer.read()))
        return
    try:
        from .server.service import serve

        serve(root)
    finally:
        # Worker threads would keep a broken service alive, and skylet from starting another.
        traceback.print_exc()
        os._exit(1)
