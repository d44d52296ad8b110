"""An HTTP proxy on loopback that counts what passes through it, and makes trouble when asked."""

import contextlib
import dataclasses
import http.client
import socket
import socketserver
import struct
import threading


@dataclasses.dataclass
class Reply:
    status: int
    headers: dict = dataclasses.field(default_factory=dict)
    body: bytes = b""
    # Sends only this much of the body, and then closes the connection.
    cut_at: int | None = None


@dataclasses.dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    forward: object  # Returns the real server's Reply.
    bytes_sent: int = 0


RESET = object()


def s3_error(status, code, message="", **fields):
    more = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return Reply(status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message>{more}</Error>".encode())


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(upstream):
            while (request := self._read(upstream)) and self._send(request, self.server.rule(request)):
                pass

    def _read(self, upstream):
        lines = []
        while line := self.rfile.readline().strip():
            lines.append(line.decode("latin-1"))
        if not lines:
            return None
        method, path, _ = lines[0].split(" ")
        headers = {name.lower(): value.strip() for name, _, value in (h.partition(":") for h in lines[1:])}

        def forward():
            upstream.request(request.method, request.path, request.body or None, request.headers)
            answer = upstream.getresponse()
            kept = {name.lower(): value for name, value in answer.getheaders()}
            kept.pop("transfer-encoding", None)
            return Reply(answer.status, kept, answer.read())

        request = Request(
            method, path, headers, self.rfile.read(int(headers.get("content-length", 0))), forward
        )
        self.server.requests.append(request)
        return request

    def _send(self, request, reply):
        if reply is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return False
        headers = {"content-length": len(reply.body), **reply.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
        body = b"" if request.method == "HEAD" else reply.body[: reply.cut_at]
        request.bytes_sent = len(body)
        self.wfile.write(f"HTTP/1.1 {reply.status} -\r\n{head}\r\n".encode("latin-1") + body)
        return reply.cut_at is None and headers["content-length"] is not None


class FaultProxy(socketserver.ThreadingTCPServer):
    """`rule(request)` gives each answer: a Reply, RESET, or by default `request.forward()`."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 512

    def __init__(self, upstream_port, tls=None):
        super().__init__(("127.0.0.1", 0), _Connection)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.upstream_port = upstream_port
        self.rule = lambda request: request.forward()
        self.requests = []
        self.connections = 0
        self.closing = threading.Event()

    def stall(self, seconds=None):
        self.closing.wait(seconds)

    def bytes_sent(self):
        return sum(request.bytes_sent for request in self.requests)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
