"""Calls to the stores that have no SDK here, which fail only as a `StoreError`."""

import re
from collections.abc import Collection
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import requests

from controlplane.providers.stores.protocol import Missing, Refused, Unreachable

_TIMEOUTS = (4, 30)


def call(method: str, url: str, tolerate: Collection[int] = (), **options: Any) -> requests.Response:
    """No error quotes the URL, whose query may be a secret. A redirect is not followed, and is no error."""
    try:
        answer = _session().request(method, url, timeout=_TIMEOUTS, allow_redirects=False, auth=_as_it_is, **options)
    except (requests.RequestException, ValueError) as error:
        raise Unreachable(f"{urlsplit(url).hostname} did not answer: {type(error).__name__}") from None
    status = answer.status_code
    if status < 400 or status in tolerate:
        return answer
    said = re.search(r'<Code>([^<]+)</Code>|"(?:message|error_description|error)": *"((?:[^"\\]|\\.)+)"', answer.text)
    kind = Missing if status == 404 else Unreachable if status in (408, 429) or status >= 500 else Refused
    raise kind(f"{(said[1] or said[2])[:300].rstrip('.') if said else answer.reason} ({status})")


def json_of(answer: requests.Response) -> dict[str, Any]:
    try:
        return dict(answer.json())
    except (ValueError, TypeError):
        raise Refused(f"the answer of {urlsplit(answer.url).hostname} makes no sense") from None


def _as_it_is(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Or ~/.netrc would replace the request's own authorization."""
    return request


@cache
def _session() -> requests.Session:
    return requests.Session()
