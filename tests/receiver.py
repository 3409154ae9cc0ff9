"""Someone's webhook, or Slack, on loopback."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import until


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Receiver:
    """An answer is a status, or a tuple of that, headers and a body, or a function to call before answering 200."""

    PATH = "/services/T01/B02/secret-4d1f"

    def __init__(self):
        self.requests = []
        self.answers = []  # for the next requests
        self.otherwise = 200
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}{self.PATH}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def wait(self, count=1):
        until(lambda: len(self.requests) >= count, every=0.01)
        return list(self.requests)

    def notices(self, count=1):
        return [each.json() for each in self.wait(count)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = receiver.answers.pop(0) if receiver.answers else receiver.otherwise
        receiver.requests.append(Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        if callable(answer):
            answer()
            answer = 200
        status, headers, text = answer if isinstance(answer, tuple) else (answer, {}, "ok" if answer == 200 else "")
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(text)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *args):
        pass
