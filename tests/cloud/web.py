"""A small threaded HTTP server, shared by the test cloud's services."""

import sys
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer


class Handler(BaseHTTPRequestHandler):
    """Subclasses define `answer`, which gets requests of every method."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name: str):
        if name.startswith("do_"):
            return self.answer
        raise AttributeError(name)

    def read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def reply(self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None) -> None:
        fields = {name.title(): value for name, value in (headers or {}).items()}
        if self.command != "HEAD" or "Content-Length" not in fields:
            fields["Content-Length"] = str(len(body))
        fields.setdefault("Date", self.date_time_string())
        self.send_response_only(status)
        for name, value in fields.items():
            self.send_header(name.lower() if name.startswith("X-Amz") else name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Quiet: tests read the services' own logs."""


class Server(ThreadingHTTPServer):
    """Serves from the moment it is made until `close`."""

    request_queue_size = 256

    def __init__(self, address: str, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__((address, port), handler)
        self.url = f"http://{address}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_bind(self) -> None:
        # HTTPServer's own version looks the address up in DNS.
        TCPServer.server_bind(self)

    def handle_error(self, request, client_address) -> None:
        # Tests kill clients on purpose.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def file_server(folder: Path, address: str, requests: list[tuple[str, str]]) -> Server:
    """Adds each request's sender and path to `requests`."""

    class FileHandler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def __init__(self, *args) -> None:
            super().__init__(*args, directory=str(folder))

        def copyfile(self, source, _output) -> None:
            self.connection.sendfile(source)

        def log_request(self, *_args) -> None:
            requests.append((self.client_address[0], self.path))

        def log_message(self, *_args) -> None:
            """Quiet."""

    return Server(address, 0, FileHandler)
