"""One call: a line of JSON and then bytes come in, and the same goes out.

A verb runs in the calling process, against the node's files, so it works while the daemon is down.
"""

from __future__ import annotations

import json
import traceback
from typing import Any, BinaryIO

from . import verbs
from .errors import SkyletError
from .layout import CODE, FORMAT, Layout

# Shell start files may print, so the reply is found by its marker.
MARKER = b"\n@muster-reply@"


class Call:
    """What a verb gets. It returns a JSON mapping, and may set `reply_payload`."""

    def __init__(self, layout: Layout, args: dict[str, Any], payload: bytes = b"") -> None:
        self.layout = layout
        self.args = args
        self.payload = payload
        self.reply_payload = b""


def serve(layout: Layout, source: BinaryIO, sink: BinaryIO) -> int:
    request = json.loads(source.readline())
    call = Call(layout, request["args"], source.read())
    try:
        # The caller may be of an older release than this code.
        layout.check_format(min(request.get("format", FORMAT), FORMAT))
        if request.get("code") not in (None, CODE.name):
            raise SkyletError("the node has another version of skylet", "outdated")
        reply = {"result": verbs.load(verbs.VERBS, request["verb"])(call)}
    except SkyletError as error:
        reply = {"error": str(error), "kind": error.kind}
    except OSError as error:
        reply = {"error": str(error), "kind": "system"}
    except Exception:
        reply = {"error": f"skylet failed:\n{traceback.format_exc()}", "kind": "bug"}
    reply["size"] = len(call.reply_payload)
    sink.write(MARKER + json.dumps(reply).encode() + b"\n" + call.reply_payload)
    sink.flush()
    return 0
