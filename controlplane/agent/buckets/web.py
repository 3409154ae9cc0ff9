"""Downloads over HTTP, which go on where they broke off. No message quotes a URL, since one may be signed."""

from __future__ import annotations

import http.client
import json
import re
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import IO, Any, Callable, TypeVar
from urllib.parse import urljoin, urlsplit

from ..link import is_loopback
from ..manifest import MountError

TRIES = 6
FIRST_PAUSE = 1.0
TIMEOUT = 30.0  # seconds of silence
MOST_REDIRECTS = 10
BLOCK = 1024 * 1024

T = TypeVar("T")


class _Passing(Exception):
    """Worth another try."""


class Client:
    def __init__(
        self, env: dict[str, str], check: Callable[[], None], token: str | None = None, tries: int = TRIES
    ) -> None:
        self._settings = {name.lower(): value for name, value in env.items() if name.lower().endswith("_proxy")}
        self._check = check
        self._token = token
        self._tries = tries

    def page(self, url: str) -> tuple[Any, str | None]:
        """A JSON answer, and the URL of the next if there is one."""

        def once() -> tuple[Any, str | None]:
            with self._open(url, {}) as answer:
                following = re.search(r'<([^>]+)>;\s*rel="next"', answer.headers.get("Link", ""))
                try:
                    return json.loads(_read(answer, None)), urljoin(url, following[1]) if following else None
                except ValueError:
                    raise MountError("the server's answer is not JSON") from None

        return self._persist(once)

    def download(self, url: str, target: Path) -> None:
        version = ""

        def once(file: IO[bytes]) -> None:
            nonlocal version
            rest = {"Range": f"bytes={file.tell()}-", "If-Range": version} if file.tell() and version else {}
            with self._open(url, rest) as answer:
                if answer.status != 206:
                    file.seek(0)
                    file.truncate()
                    version = answer.headers.get("ETag", "")
                while block := _read(answer, BLOCK):
                    self._check()
                    file.write(block)
                if answer.length:
                    raise _Passing("the download broke off")

        with target.open("wb") as file:
            self._persist(lambda: once(file))

    def _persist(self, once: Callable[[], T]) -> T:
        failures = 0
        while True:
            self._check()
            try:
                return once()
            except _Passing as error:
                failures += 1
                if failures == self._tries:
                    raise MountError(str(error)) from None
            resume_at = time.monotonic() + FIRST_PAUSE * 2 ** (failures - 1)
            while time.monotonic() < resume_at:
                self._check()
                time.sleep(0.05)

    def _open(self, url: str, headers: dict[str, str]) -> http.client.HTTPResponse:
        """The token goes to the first URL's own host alone, wherever it redirects."""
        first = urlsplit(url)
        for _ in range(MOST_REDIRECTS):
            parts = urlsplit(url)
            if parts.scheme not in ("https", first.scheme):
                raise MountError(f"it redirects to {parts.scheme}://, which is not secure")
            login = {"Authorization": f"Bearer {self._token}"} if self._token and parts[:2] == first[:2] else {}
            try:
                request = urllib.request.Request(url, headers={"User-Agent": "skyless", **headers, **login})
                answer: http.client.HTTPResponse = self._opener(parts.hostname or "").open(request, timeout=TIMEOUT)
            except (ValueError, http.client.InvalidURL):
                raise MountError("its URL or token is malformed") from None
            except (OSError, http.client.HTTPException) as error:
                raise _Passing(f"{parts.hostname} cannot be reached: {_cause(error)}") from None
            if answer.status < 300:
                return answer
            answer.close()
            if answer.status >= 400 or "Location" not in answer.headers:
                passing = answer.status in (408, 429) or answer.status >= 500
                raise (_Passing if passing else MountError)(f"{parts.hostname} answered HTTP {answer.status}")
            url = urljoin(url, answer.headers["Location"])
        raise MountError("it redirects in a circle")

    def _opener(self, host: str) -> urllib.request.OpenerDirector:
        opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.UnknownHandler(), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler()):
            opener.add_handler(handler)
        exempt = [name.strip().lstrip(".") for name in self._settings.get("no_proxy", "").split(",")]
        if not is_loopback(host) and not any(name in ("*", host) or host.endswith(f".{name}") for name in exempt):
            proxies = {scheme: self._settings.get(f"{scheme}_proxy") for scheme in ("http", "https")}
            opener.add_handler(urllib.request.ProxyHandler({key: value for key, value in proxies.items() if value}))
        return opener


def _read(answer: http.client.HTTPResponse, size: int | None) -> bytes:
    try:
        return answer.read() if size is None else answer.read1(size)
    except (OSError, http.client.HTTPException) as error:
        raise _Passing(f"the download broke off: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    cause = getattr(error, "reason", error) if isinstance(error, urllib.error.URLError) else error
    return getattr(cause, "strerror", None) or type(cause).__name__
