"""Copying a task's uploaded `source` into its named storage, a batch at a time, so that any worker can carry on."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice

from controlplane.agent.manifest import Entry, MountError, Piece, read_manifest
from controlplane.providers.stores.protocol import Keepable, Missing, Refused
from controlplane.storage import uploads
from controlplane.store.buckets import Filling, Position, Source
from controlplane.store.items import Item, Key, new_id
from controlplane.store.work import Work, atomically
from skyless.spec.errors import InvalidInputError
from skyless.spec.wire.uploads import CHUNK_BYTES

CLAIM_SECONDS = 90  # renewed with every batch
AT_ONCE = 8
FILES_PER_BATCH = 256
BYTES_PER_BATCH = 8 * CHUNK_BYTES


class _Overtaken(Exception):
    pass


def fill(whose: Item, key: Key, bucket: Keepable, sources: Sequence[Source], deadline: float) -> bool:
    """Returns whether it is done. `whose` owns the uploads, and `deadline` is by the monotonic clock."""
    claim = new_id()
    found = atomically(partial(_claim, whose, key, claim))
    if found.done or found.claim != claim:
        return found.done
    copier, done = _Copier(whose, bucket, found.position), False
    try:
        for _ in copier.batches(sources):
            atomically(partial(_note, key, claim, copier.position, CLAIM_SECONDS, False))
            if time.monotonic() > deadline:
                break
        else:
            done = True
    except _Overtaken:
        return False
    except (MountError, InvalidInputError) as error:
        raise Refused(f"its source was not uploaded whole: {error}") from None
    finally:
        try:
            atomically(partial(_note, key, claim, copier.position, 0, done))
        except _Overtaken:
            done = False
    return done


def _claim(whose: Item, key: Key, claim: str, work: Work) -> Filling:
    filling = work.get(Filling, key) or work.add(key, Filling(workspace=whose.workspace, owner=whose.owner))
    if not filling.done and filling.claimed_until <= work.now:
        filling.claim, filling.claimed_until = claim, work.now + CLAIM_SECONDS
    return filling


def _note(key: Key, claim: str, position: Position, seconds: int, done: bool, work: Work) -> None:
    filling = work.need(Filling, key)
    if filling.claim != claim:
        raise _Overtaken
    filling.position, filling.claimed_until, filling.done = position, seconds and work.now + seconds, done


class _Copier:
    def __init__(self, whose: Item, bucket: Keepable, position: Position) -> None:
        self.position, self._bucket = position, bucket
        self._chunk: Callable[[str], bytes] = lru_cache(AT_ONCE)(
            lambda digest: uploads.read(whose.workspace, whose.owner, [digest])
        )

    def batches(self, sources: Sequence[Source]) -> Iterator[None]:
        """Yields whenever `position` has moved."""
        while self.position.source < len(sources):
            yield from self._source(sources[self.position.source])
            self.position = Position(self.position.source + 1)

    def _source(self, source: Source) -> Iterator[None]:
        batch: list[tuple[str, Entry]] = []
        entries = enumerate(read_manifest(map(self._chunk, source.manifest)))
        for index, entry in islice(entries, self.position.entry, None):
            if entry.kind != "file" or ".git" in entry.parts:
                continue
            key = "/".join(filter(None, [source.under, *entry.parts])) or source.name
            if not key.isprintable():
                raise Refused(f"its source has a file whose name no bucket can hold: {key!a}")
            large, size = entry.size > CHUNK_BYTES, sum(each.size for _, each in batch)
            if batch and (large or len(batch) == FILES_PER_BATCH or size >= BYTES_PER_BATCH):
                self._put(batch)
                batch, self.position = [], Position(self.position.source, index)
                yield
            if large:
                yield from self._in_parts(key, entry, index)
            else:
                batch.append((key, entry))
        self._put(batch)

    def _put(self, batch: list[tuple[str, Entry]]) -> None:
        def put(key: str, entry: Entry) -> None:
            data = b"".join(map(self._piece, entry.pieces))
            if hashlib.sha256(data).hexdigest() != entry.sha256:
                raise MountError(f"{key} does not match its digest")
            self._bucket.put(key, data, entry.mode)

        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda each: put(*each), batch))

    def _in_parts(self, key: str, entry: Entry, index: int) -> Iterator[None]:
        at = self.position
        resumed = at.entry == index and at.upload is not None
        upload, receipts = (at.upload or "", at.receipts) if resumed else (self._bucket.begin_parts(key), [])

        def put(number: int) -> str:
            return self._bucket.put_part(key, upload, number + 1, self._piece(entry.pieces[number]))

        try:
            while len(receipts) < len(entry.pieces):
                with ThreadPoolExecutor(AT_ONCE) as pool:
                    receipts = [*receipts, *pool.map(put, range(len(receipts), len(entry.pieces))[:AT_ONCE])]
                self.position = Position(at.source, index, upload, receipts)
                yield
            self._bucket.join_parts(key, upload, receipts, entry.mode)
        except Missing:  # it was joined by a worker that then died, or the store has dropped it
            self.position = Position(at.source, index)
            if not resumed:
                raise
            yield from self._in_parts(key, entry, index)
        self.position = Position(at.source, index + 1)

    def _piece(self, piece: Piece) -> bytes:
        return self._chunk(piece.chunk)[piece.offset : piece.offset + piece.length]
