"""A scripted server of chat completions on loopback, and `stoker draft` to run against it."""

import contextlib
import http.server
import io
import json
import threading
import time
from dataclasses import dataclass

from fault_proxy import Reply

from stoker.cli import main


@dataclass
class Received:
    path: str
    headers: dict
    body: dict | None
    time: float


def replying(status, body, **headers):
    return Reply(
        status, {name.replace("_", "-"): own for name, own in headers.items()}, json.dumps(body).encode()
    )


def saying(content, ending="stop", **others):
    message = {"role": "assistant", "content": json.dumps(content) if isinstance(content, dict) else content}
    return replying(200, {"choices": [{"message": message | others, "finish_reason": ending}]})


def refusing(status, message, **headers):
    return replying(status, {"error": {"message": message}}, **headers)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        script, requests = self.server.script, self.server.requests
        requests.append(Received(self.path, dict(self.headers), json.loads(body or "null"), time.monotonic()))
        step = script[min(len(requests), len(script)) - 1]
        with contextlib.suppress(ConnectionError):
            step = step(self) if callable(step) else step
            if step is None:
                return
            reply = step if isinstance(step, Reply) else saying(step)
            self.send_response(reply.status)
            for name, value in (reply.headers | {"Content-Length": len(reply.body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body[: reply.cut_at])

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted(*script):
    """Each step is a Reply, what the model says, or a function of the handler. The last one repeats."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests, server.ended = list(script), [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()


def draft(*arguments):
    """The exit status, and all that was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = main(["draft", *map(str, arguments)])
    return status, out.getvalue()
