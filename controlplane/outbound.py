"""Calls to addresses that users chose. A hosted control plane makes them only over https, and only to public ones."""

import http.client
import ipaddress
import os
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Self
from urllib.parse import urlsplit

from skyless.spec.errors import InvalidInputError
from skyless.spec.version import VERSION

SILENCE_SECONDS = 10
TOTAL_SECONDS = 20
MAX_URL_LENGTH = 2000
_NAT64 = ipaddress.ip_network("64:ff9b::/96")

_private_allowed = False


class Unanswered(Exception):
    """No whole answer came. The message has no part of the URL but its host, since a path may be a secret."""


class Barred(Unanswered):
    """This control plane does not call there, so no later try will do better."""


class TooLarge(Unanswered):
    pass


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]  # by lower-case name
    body: bytes


def allow_private() -> None:
    """Only a control plane on its user's own machine may."""
    global _private_allowed
    _private_allowed = True


def is_private_allowed() -> bool:
    return _private_allowed


def check_url(url: str, what: str) -> str:
    """Refuse at once what `send` is sure to. A name is not looked up here: `send` does that for every call."""
    schemes = ("https", "http") if _private_allowed else ("https",)
    try:
        parts = urlsplit(url)
        host = parts.hostname if parts.port != 0 and parts.scheme in schemes else None
    except ValueError:
        host = None
    if not (host and url.isascii() and url.isprintable() and " " not in url and len(url) <= MAX_URL_LENGTH):
        raise InvalidInputError(f"{what} must be an https URL, in ASCII, of at most {MAX_URL_LENGTH:,} characters.")
    if "@" in parts.netloc:
        raise InvalidInputError(f"{what} cannot hold a user name or a password.")
    if not _private_allowed and _is_plainly_private(host):
        raise InvalidInputError(f"{what}: {_private(host)}.")
    return url


def send(method: str, url: str, headers: Mapping[str, str], body: bytes | None = None, *, limit: int = 2**20) -> Reply:
    """Any status is returned. A redirect is not followed, so the headers reach only the host that was named."""
    host, request = urlsplit(url).hostname, urllib.request.Request(url, body, dict(headers), method=method)
    with _Deadline(f"{host} took more than {TOTAL_SECONDS} s") as deadline:
        try:
            director = opener(_private_allowed, _AnyStatus(), connected=deadline.watch)
            with director.open(request, timeout=SILENCE_SECONDS) as response:
                data = response.read(limit + 1)
                if len(data) > limit and response.status < 300:  # of a refusal, the start is enough
                    raise TooLarge(f"{host} sent more than the limit of {limit / 2**20:g} MB")
                if len(data) <= limit and response.length:
                    raise Unanswered(f"the answer from {host} was cut short")
                return Reply(response.status, {name.lower(): value for name, value in response.getheaders()}, data)
        except OSError as error:
            raise Unanswered(f"{host} did not answer: {getattr(error, 'reason', None) or error}") from None
        except (ValueError, http.client.HTTPException) as error:  # whose text may quote a header or the path
            raise Unanswered(f"{host} could not be called: {type(error).__name__}") from None


def opener(
    private: bool, *handlers: urllib.request.BaseHandler, connected: Callable[[socket.socket], None] = lambda _: None
) -> urllib.request.OpenerDirector:
    """`private` permits addresses that are not public, plain HTTP to those, and the environment's proxy."""
    proxies = urllib.request.ProxyHandler(None if private else {})
    director = urllib.request.build_opener(proxies, _Guard(private, connected), *handlers)
    director.addheaders = [("User-Agent", f"skyless/{VERSION}")]
    return director


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):  # some carry an IPv4 address, and lead to it
        ip = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip)
    return ip.is_global and not ip.is_multicast


def _is_plainly_private(host: str) -> bool:
    if f".{host.rstrip('.')}".endswith(".localhost"):
        return True
    try:
        return not all(map(is_public, _addresses(host, 443, socket.AI_NUMERICHOST)))
    except (OSError, ValueError):
        return False


def _private(host: str) -> str:
    return f"{host} is a private address, which a hosted control plane does not call"


def _addresses(host: str, port: int, flags: int = 0) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=flags)]


@cache
def _tls(private: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if private and not context.get_ca_certs():  # Python on macOS may come with no authorities
        import certifi

        context.load_verify_locations(certifi.where())
    return context


class _PublicConnection(http.client.HTTPSConnection):
    """Connects to the very addresses that it has checked, so a second DNS answer cannot differ."""

    def connect(self) -> None:
        addresses = _addresses(self.host, self.port)
        if not all(map(is_public, addresses)):
            raise Barred(_private(self.host))
        failure = OSError(f"{self.host} has no address")
        for address in addresses[:4]:
            try:
                plain = socket.create_connection((address, self.port), SILENCE_SECONDS)
            except OSError as error:
                failure = error
            else:
                self.sock = _tls(False).wrap_socket(plain, server_hostname=self.host)
                return
        raise failure


class _Guard(urllib.request.HTTPSHandler):
    """Every request passes here, and so does every redirect."""

    handler_order = urllib.request.HTTPHandler.handler_order - 1

    def __init__(self, private: bool, connected: Callable[[socket.socket], None]) -> None:
        super().__init__(context=_tls(private))
        self._private, self._connected = private, connected

    def default_open(self, request: urllib.request.Request) -> None:
        url = urlsplit(request.full_url)
        may_be_plain = self._private and url.scheme == "http" and url.hostname
        if url.scheme != "https" and (not may_be_plain or any(map(is_public, _addresses(url.hostname or "", 80)))):
            raise Barred(f"{url.scheme}://{url.hostname or ''} is not https")

    def https_open(self, request: urllib.request.Request) -> Any:
        connection = http.client.HTTPSConnection if self._private else _PublicConnection
        return self.do_open(self._reporting(connection), request, context=_tls(self._private))

    def http_open(self, request: urllib.request.Request) -> Any:
        return self.do_open(self._reporting(http.client.HTTPConnection), request)

    def _reporting(self, kind: Any) -> Any:
        connected = self._connected

        class Reporting(kind):  # type: ignore[misc]
            def connect(self) -> None:
                super().connect()
                connected(self.sock)

        return Reporting


class _Deadline:
    """Ends a call by closing its connection, since a peer that trickles bytes never meets a socket's timeout."""

    def __init__(self, message: str) -> None:
        self._message, self._passed, self._lock = message, False, threading.Lock()
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(TOTAL_SECONDS, self._cut)

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        with self._lock:
            while self._sockets:
                self._sockets.pop().close()
        if self._passed:  # what was read may look whole
            raise Unanswered(self._message) from None

    def watch(self, connection: socket.socket) -> None:
        self._sockets.append(socket.socket(fileno=os.dup(connection.fileno())))
        if self._passed:
            self._cut()

    def _cut(self) -> None:
        with self._lock, suppress(OSError):
            self._passed = True
            for each in self._sockets:
                each.shutdown(socket.SHUT_RDWR)


class _AnyStatus(urllib.request.HTTPErrorProcessor):
    def http_response(self, request: urllib.request.Request, response: Any) -> Any:
        return response

    https_response = http_response
