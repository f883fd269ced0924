"""One question and one answer between two holders of the cluster's token.

Each side signs its line together with a fresh challenge from the other, so nothing can be forged or replayed and the
token never travels. The lines are not encrypted, and hold no secrets.
"""

from __future__ import annotations

import hmac
import json
import os
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, Union

from .loop import log_exception

Address = Union[str, tuple[str, int]]

_LONGEST_LINE = 4 << 20
_MOST_CALLERS = 256
_CALLER_SECONDS = 10


class WireError(OSError):
    """The other side hung up, or does not hold the same token."""


def local_address(token: bytes, tag: str) -> str:
    """Returns an abstract socket's address: it needs no disk space, cannot be too long, and our containers reach it."""
    return "\0muster-" + _sign(token, b"address", tag.encode())[:24].decode()


def ask(address: Address, token: bytes, question: Mapping[str, object], timeout: float = 5) -> Any:
    """Returns the answer as parsed JSON.

    Raises ConnectionRefusedError when nobody listens, and another OSError for any other trouble.
    """
    with socket.socket(_family(address)) as connection:
        connection.settimeout(timeout)
        connection.connect(address)
        with connection.makefile("rb") as lines:
            theirs, ours = lines.readline(100), _challenge()
            connection.sendall(ours + _seal(token, b"question" + theirs + ours, question))
            return _open(token, b"answer" + theirs + ours, lines)


def serve(address: Address, token: bytes, answer: Callable[[Any], Mapping[str, object]]) -> None:
    """Listens from now on, and answers in background threads. Raises OSError if it cannot listen."""
    listener = socket.socket(_family(address))
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(_MOST_CALLERS)
    except OSError:
        listener.close()
        raise
    slots = threading.BoundedSemaphore(_MOST_CALLERS)

    def attend(connection: socket.socket) -> None:
        try:
            _answer_one(connection, token, answer)
        finally:
            connection.close()
            slots.release()

    def accept() -> None:
        while slots.acquire():
            try:
                threading.Thread(target=attend, args=[listener.accept()[0]], daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for now
                slots.release()
                threading.Event().wait(0.5)

    threading.Thread(target=accept, daemon=True).start()


def _answer_one(connection: socket.socket, token: bytes, answer: Callable[[Any], Mapping[str, object]]) -> None:
    with suppress(OSError), connection.makefile("rb") as lines:
        connection.settimeout(_CALLER_SECONDS)
        ours = _challenge()
        connection.sendall(ours)
        theirs = lines.readline(100)
        question = _open(token, b"question" + ours + theirs, lines)
        try:
            connection.sendall(_seal(token, b"answer" + ours + theirs, answer(question)))
        except (BrokenPipeError, ConnectionResetError):
            return
        except Exception:
            log_exception()


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_UNIX if isinstance(address, str) else socket.AF_INET


def _challenge() -> bytes:
    return os.urandom(16).hex().encode() + b"\n"


def _sign(token: bytes, context: bytes, body: bytes) -> bytes:
    return hmac.new(token, context + body, "sha256").hexdigest().encode()


def _seal(token: bytes, context: bytes, message: Mapping[str, object]) -> bytes:
    body = json.dumps(message).encode() + b"\n"
    return _sign(token, context, body) + b" " + body


def _open(token: bytes, context: bytes, lines: BinaryIO) -> Any:
    signature, __, body = lines.readline(_LONGEST_LINE).partition(b" ")
    if not hmac.compare_digest(signature, _sign(token, context, body)):
        raise WireError("it gave no signed answer, so it is not this cluster's")
    return json.loads(body)
