"""One file at a plain URL, which only the node downloads."""

from controlplane import outbound
from controlplane.providers.stores.protocol import Missing, Refused
from skyless.spec.stores import Address, StoreSettings
from skyless.spec.wire.buckets import Grant


def open_bucket(address: Address, settings: StoreSettings, login: None) -> "WebFile":
    return WebFile(address.bucket)


class WebFile:
    def __init__(self, url: str) -> None:
        self._url = url

    def check(self) -> None:
        """Only "not found" is believed: the node may be let in, or have a route, where the control plane has not."""
        try:  # not HEAD, for which a presigned URL is not good
            status = outbound.send("GET", self._url, {"Range": "bytes=0-0"}, limit=1).status
        except outbound.Unanswered:
            return
        if status in (404, 410):
            raise Missing(f"the server answers {status}")

    def place(self) -> Grant:
        return Grant(kind="https", path=self._url)

    def scoped(self, *, read_only: bool) -> Grant:
        raise Refused("a URL has none")

    def keys(self) -> Grant:
        return self.place()
