"""Calls to addresses that users chose, against servers that behave badly."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from controlplane import outbound


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    monkeypatch.setattr(outbound, "_private_allowed", True)


@contextmanager
def server(start, then=b""):
    """Sends `start`, and `then` over and over until the client goes."""
    done = threading.Event()

    def serve():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.recv(1 << 16)
            connection.sendall(start)
            while then and not done.wait(0.01):
                connection.sendall(then)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/secret-path"
        done.set()


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_an_answer_that_trickles_in_is_cut_off(monkeypatch, start):
    monkeypatch.setattr(outbound, "TOTAL_SECONDS", 0.1)
    with server(start, b"x") as url, pytest.raises(outbound.Unanswered, match=r"^127\.0\.0\.1 took more than 0\.1 s$"):
        outbound.send("GET", url, {})


def test_only_an_answer_that_is_wanted_can_be_too_large():
    rest = b"\r\nContent-Length: 100\r\n\r\n" + b"x" * 100
    with server(b"HTTP/1.1 503 Busy" + rest) as url:
        assert outbound.send("GET", url, {}, limit=10).status == 503
    with server(b"HTTP/1.1 200 OK" + rest) as url:
        assert outbound.send("GET", url, {}, limit=100).body == b"x" * 100
    with server(b"HTTP/1.1 200 OK" + rest) as url, pytest.raises(outbound.TooLarge):
        outbound.send("GET", url, {}, limit=99)
    with server(b"HTTP/1.1 200 OK" + rest[:-1]) as url, pytest.raises(outbound.Unanswered, match="cut short"):
        outbound.send("GET", url, {})
