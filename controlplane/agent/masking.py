"""Replaces the values of secrets in a job's output, however it is cut into writes.

The agent remembers, in memory, the latest secrets of its node: `setup` may save one that a later job prints.
The runner imports this file, so it imports nothing.
"""

from __future__ import annotations

MASK = b"***"
SHORTEST = 8  # bytes. A shorter value, such as "true", would be found all over an ordinary log
HARMLESS = 3  # bytes of a value's start that may be shown, so that a prompt which happens to end in them is not late
REMEMBERED = 200  # values and lines of earlier jobs. Each is one more search of all output

_known: dict[bytes, None] = {}  # the latest last. It is replaced and never changed, so that any thread may read it


def remember(secrets: list[str]) -> None:
    """For one thread alone."""
    global _known
    new = _parts(secrets)
    earlier = [part for part in _known if part not in new]
    _known = {**dict.fromkeys(earlier[-REMEMBERED:]), **new}


def known(own: list[str] | None = None) -> list[bytes]:
    """With a job's `own` secrets, which other jobs' may have crowded out."""
    return list({**_known, **_parts(own or [])})


def _parts(secrets: list[str]) -> dict[bytes, None]:
    """Each line counts by itself too, since tools indent lines and change their endings."""
    values = [secret.encode(errors="surrogatepass").strip() for secret in secrets]
    parts = [part.strip() for value in values for part in (value, *value.splitlines())]
    return dict.fromkeys(part for part in parts if len(part) >= SHORTEST)


def hide(text: str) -> str:
    """For the agent's own lines. Stray bytes of a file name are spelled out, since JSON parsers refuse them."""
    masker = Masker(known())
    return (masker.feed(text.encode(errors="backslashreplace")) + masker.release()).decode()


class Masker:
    """Gives back at once all but an ending that may be the start of a value."""

    def __init__(self, values: list[bytes]) -> None:
        self._values = values
        self._starts = {value[:length] for value in values for length in range(1, HARMLESS + 1)}
        self._tail = b""  # the longest ending of the output with which a value starts
        self._passed = 0  # how much of that has been given back, or masked
        self._masked = False  # the last thing given back was a mask

    @property
    def holds_little(self) -> bool:
        """Whether something is held back that could be released without giving much of a value away."""
        return self._passed < len(self._tail) <= HARMLESS

    def feed(self, data: bytes) -> bytes:
        text = self._tail + data
        undecided = self._undecided(text)
        shown = self._pass(text, undecided)
        self._tail = text[undecided:]
        self._passed -= undecided
        return shown

    def release(self) -> bytes:
        """What is held back. If it does turn out to start a value, the rest of that is still masked."""
        return self._pass(self._tail, len(self._tail))

    def _undecided(self, text: bytes) -> int:
        end = len(text)
        first = next((at for at in range(max(end - HARMLESS, 0), end) if text[at:] in self._starts), end)
        for value in self._values:
            head = value[: HARMLESS + 1]
            at = text.find(head, max(end - len(value) + 1, 0))
            while 0 <= at < first:
                if value.startswith(text[at:]):
                    first = at
                at = text.find(head, at + 1)
        return first

    def _pass(self, text: bytes, limit: int) -> bytes:
        """What is still to be given back of the text before `limit`. Values that overlap get one mask."""
        pieces, passed = [], self._passed
        for start, end in self._places(text):
            if start >= limit or end <= passed:
                continue
            if start >= passed or not self._masked:
                pieces += [text[passed:start], MASK]
            passed, self._masked = end, True
        if passed < limit:
            pieces.append(text[passed:limit])
            passed, self._masked = limit, False
        self._passed = passed
        return b"".join(pieces)

    def _places(self, text: bytes) -> list[tuple[int, int]]:
        places = []
        for value in self._values:
            at = text.find(value)
            while at >= 0:
                places.append((at, at + len(value)))
                at = text.find(value, at + 1)
        return sorted(places)
