"""HTTP to the control plane, as this node, and to the URLs that it presigns."""

from __future__ import annotations

import fcntl
import hashlib
import http.client
import json
import os
import socket
import threading
import urllib.request
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from . import disk
from .node import Node

PROTOCOL = 1
TIMEOUT = 30.0  # seconds of silence; longer than the doorbell's long poll
LONGEST_SOCKET_PATH = 100


class Away(Exception):
    """The call did not go through. The message is safe to log."""


class Refused(Away):
    """The server answered, and not with success."""

    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.body = body


class Address(NamedTuple):
    endpoint: str
    life: int | None  # tells a local control plane, or a tunnel, from the next at the same address


class Link:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._identity_file = node.state / "identity.json"
        self._identity = self._own_identity()
        self._synced_at: Address | None = None
        self._failing = True
        self._recovered = threading.Condition()
        self.recoveries = 0  # how often a sync has worked after a failure, or with a new control plane

    def address(self) -> Address | None:
        """Where the control plane is. A local one counts only while it holds the lock on its endpoint file."""
        if self._node.tunnel:
            try:
                return Address(self._node.endpoint, os.stat(self._node.tunnel).st_mtime_ns)
            except OSError:
                return None
        if self._node.endpoint_file is None:
            return Address(self._node.endpoint, None)
        try:
            with open(self._node.endpoint_file, "rb", buffering=0) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    found = json.load(file)
                    return Address(found["endpoint"], found.get("pid"))
        except (OSError, ValueError):
            pass
        return None

    def sync(self, report: dict[str, Any]) -> Any:
        address = self.address()
        was_failing, self._failing = self._failing, True
        code = hashlib.sha256(self._node.enrolment_code.encode()).hexdigest()
        if self._identity["enrolled_with"] != code:
            self._enrol(address)
        instructions = self._post(address, "sync", self._token(), {"protocol": PROTOCOL, **report})
        if self._identity["enrolled_with"] != code:
            self._identity["enrolled_with"] = code
            disk.save_if_possible(self._identity_file, self._identity)
        self._failing = False
        if was_failing or address != self._synced_at:
            with self._recovered:
                self._synced_at = address
                self.recoveries += 1
                self._recovered.notify_all()
        return instructions

    def download_urls(self, digests: list[str]) -> dict[str, str]:
        urls: dict[str, str] = self._post(self.address(), "downloads", self._token(), {"digests": digests})["urls"]
        return urls

    def grants(self, keys: list[str]) -> Any:
        return self._post(self.address(), "grants", self._token(), {"keys": keys})

    def get(self, url: str) -> bytes:
        self._check_signer()
        return self._request("GET", url, {}, None)

    def put(self, url: str, data: bytes) -> None:
        self._check_signer()
        self._request("PUT", url, {"Content-Type": "application/octet-stream"}, data)

    def await_recovery(self, since: int, seconds: float) -> None:
        with self._recovered:
            self._recovered.wait_for(lambda: self.recoveries != since, seconds)

    def _post(self, address: Address | None, route: str, token: str, message: dict[str, Any]) -> Any:
        if address is None:
            raise Away("the local control plane is not running")
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        url = f"{address.endpoint.rstrip('/')}/v1/agent/{route}"
        body = self._request("POST", url, headers, json.dumps(message).encode())
        try:
            return json.loads(body)
        except ValueError:
            raise Away("the answer is not JSON") from None

    def _request(self, method: str, url: str, headers: dict[str, str], data: bytes | None) -> bytes:
        """A forward carries what is meant for the laptop's loopback. The Host header stays, because it is signed."""
        parts = urlsplit(url)
        if self._node.tunnel and is_loopback(parts.hostname):
            return request(method, url, headers, data, tunnel=self._node.tunnel)
        if self._node.forward_port and is_loopback(parts.hostname):
            url = url.replace(parts.netloc, f"127.0.0.1:{self._node.forward_port}", 1)
            headers = {**headers, "Host": parts.netloc}
        return request(method, url, headers, data)

    def _check_signer(self) -> None:
        """A local control plane's URLs name its own port, which may have changed hands since it died."""
        if self.address() != self._synced_at:
            raise Away("the control plane that signed the URL is gone")

    def _own_identity(self) -> dict[str, Any]:
        identity: dict[str, Any] | None = disk.load(self._identity_file)
        if identity is None or identity["attempt"] != self._node.attempt:
            identity = {"attempt": self._node.attempt, "secret": os.urandom(32).hex(), "enrolled_with": None}
            disk.save(self._identity_file, identity)
        return identity

    def _enrol(self, address: Address | None) -> None:
        node = self._node
        enrolment = {"protocol": PROTOCOL, "attempt": node.attempt, "index": node.rank}
        try:
            self._post(address, "enrol", node.enrolment_code, {**enrolment, "secret": self._identity["secret"]})
        except Refused as refusal:
            # The code may have expired after an enrolment whose answer was lost. The sync will tell.
            if refusal.status != 401:
                raise

    def _token(self) -> str:
        return f"node.{self._node.attempt}.{self._node.rank}.{self._identity['secret']}"


class Backoff:
    """Growing pauses between tries, cut short when the control plane comes back."""

    FIRST = 0.1

    def __init__(self, link: Link, longest: float) -> None:
        self._link = link
        self._longest = longest
        self.reset()

    def reset(self) -> None:
        self._seconds = self.FIRST
        self._recoveries = self._link.recoveries

    def pause(self) -> None:
        self._link.await_recovery(self._recoveries, self._seconds)
        self._seconds = min(self._seconds * 2, self._longest)
        if self._link.recoveries != self._recoveries:
            self.reset()


def is_loopback(host: str | None) -> bool:
    host = host or ""
    return host in ("localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdigit())


def request(
    method: str,
    url: str,
    headers: dict[str, str],
    data: bytes | None,
    timeout: float = TIMEOUT,
    direct: bool = False,
    tunnel: str | None = None,
) -> bytes:
    try:
        with _opener(url, direct, tunnel).open(
            urllib.request.Request(url, data, headers, method=method), None, timeout
        ) as got:
            status: int = got.status
            body: bytes = got.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise Away(getattr(cause, "strerror", None) or type(cause).__name__) from None  # its text may quote the URL
    if not 200 <= status < 300:
        raise Refused(status, body)
    return body


class _TunnelHandler(urllib.request.HTTPHandler):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def http_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(self._connect, req)

    def _connect(self, host: str, *_: Any, **options: Any) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(host)
        folder, name = os.path.split(self._path)
        opened = os.open(folder, os.O_RDONLY)
        try:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(options["timeout"])
            fits = len(os.fsencode(self._path)) <= LONGEST_SOCKET_PATH
            connection.sock.connect(self._path if fits else f"/proc/self/fd/{opened}/{name}")
        except OSError:
            connection.close()
            raise
        finally:
            os.close(opened)
        return connection


def _opener(url: str, direct: bool, tunnel: str | None) -> urllib.request.OpenerDirector:
    """Unlike urllib's default, it follows no redirect, proxies no loopback call and loads certificates only for TLS."""
    parts = urlsplit(url)
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(_TunnelHandler(tunnel) if tunnel else urllib.request.HTTPHandler())
    if parts.scheme == "https":
        opener.add_handler(urllib.request.HTTPSHandler())
    if not direct and not is_loopback(parts.hostname):
        opener.add_handler(urllib.request.ProxyHandler())
    return opener
