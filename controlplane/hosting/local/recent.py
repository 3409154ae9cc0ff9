"""Items as they were last read, so that reading one again takes no turn on the journal's loop.

The journal forgets an item before any write to it is tried, and notes one only between writes. So whatever is here is
both current and on disk.
"""

import json
import threading
from typing import Any

MOST_ITEMS = 1000

_Key = tuple[str, str]


class Recent:
    def __init__(self, table: str) -> None:
        self._table = table
        self._items: dict[_Key, str | None] = {}  # as JSON, or None if there is no such item
        self._lock = threading.Lock()

    def answer(self, request: bytes) -> bytes | None:
        """The answer to a BatchGetItem, if all of it is known. Any thread may ask."""
        keys = self._asked(request)
        with self._lock:
            if not keys or not all(key in self._items for key in keys):
                return None
            found = ",".join(filter(None, map(self._items.get, keys)))
        return f'{{"Responses":{{{json.dumps(self._table)}:[{found}]}},"UnprocessedKeys":{{}}}}'.encode()

    def note(self, request: bytes, answer: bytes) -> None:
        """Keep what the table said to a BatchGetItem."""
        keys, said = self._asked(request), json.loads(answer)
        if not keys or said.get("UnprocessedKeys"):
            return
        found = {_key(item): json.dumps(item) for item in said["Responses"].get(self._table, ())}
        with self._lock:
            if len(self._items) > MOST_ITEMS:
                self._items.clear()
            self._items.update({key: found.get(key) for key in keys})

    def forget(self, request: bytes) -> None:
        """The items that a write names, or all of them if it is of a kind that the store does not make."""
        try:
            write = json.loads(request)
            parts = [part for each in write.get("TransactItems", ()) for part in each.values()] or [write]
            keys = [_key(part[name]) for part in parts for name in ("Key", "Item") if name in part]
        except (ValueError, LookupError, TypeError, AttributeError):
            keys = []
        with self._lock:
            for key in keys or list(self._items):
                self._items.pop(key, None)

    def _asked(self, request: bytes) -> list[_Key]:
        """The keys of a plain read of whole items from the table, and none of any other."""
        try:
            [(table, read)] = json.loads(request)["RequestItems"].items()
            keys = list(map(_key, read["Keys"]))
        except (ValueError, LookupError, TypeError, AttributeError):
            return []
        plain = table == self._table and read.keys() <= {"Keys", "ConsistentRead"}
        return keys if plain and len(set(keys)) == len(keys) <= 100 else []


def _key(item: dict[str, Any]) -> _Key:
    return str(item["pk"]["S"]), str(item["sk"]["S"])
