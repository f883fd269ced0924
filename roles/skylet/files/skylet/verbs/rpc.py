"""One call: a line of JSON and then bytes come in, and the same goes out.

A verb runs in the calling process, against the node's files, so it works while the daemon is down.
"""

from __future__ import annotations

import json
from typing import BinaryIO

from ..base import loan
from ..base.call import VERB_OF, Call
from ..base.errors import SkyletError, kind_of
from ..base.layout import CODE, FORMAT, Layout
from ..protocol.core import MARKER, ErrorKind, decode
from . import table


def serve(layout: Layout, source: BinaryIO, sink: BinaryIO) -> int:
    """Answers the call on `source`. A failure is a reply too, so the exit status is always 0."""
    request = json.loads(source.readline())
    call = Call(layout, request["args"], source.read())
    try:
        # The caller may be of an older release than this code.
        layout.check_format(min(request.get("format", FORMAT), FORMAT))
        if request.get("code") not in (None, CODE.name):
            raise SkyletError("the node has another version of skylet", ErrorKind.OUTDATED)
        loan.accept(request.get("loan", {}), request["verb"])
        handler = table.load(table.VERBS, request["verb"])
        if verb := VERB_OF.get(handler):
            call.args = decode(verb.request, call.args)
        reply = {"result": handler(call)}
    except SkyletError as error:
        reply = {"error": str(error), "kind": error.kind}
    except OSError as error:
        reply = {"error": str(error), "kind": kind_of(error)}
    except Exception:
        import traceback

        reply = {"error": f"skylet failed:\n{traceback.format_exc()}", "kind": ErrorKind.BUG}
    reply["size"] = len(call.reply_payload)
    sink.write(MARKER + json.dumps(reply).encode() + b"\n" + call.reply_payload)
    sink.flush()
    return 0
