"""Encrypts a task that is too large for its order, which then carries only the key and the digests.

The client has no cryptography library, so the cipher is the output of SHAKE-256 as a key stream. That is sound only
because each key is random and used once, and because the digests, and not the cipher, prove the bytes unchanged.
"""

import hashlib
import os


def new_key() -> str:
    return os.urandom(32).hex()


def apply(key: str, data: bytes) -> bytes:
    """Encrypts, or decrypts."""
    stream = hashlib.shake_256(b"skyless one-time 1\0" + bytes.fromhex(key)).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
