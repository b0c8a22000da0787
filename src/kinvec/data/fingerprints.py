"""64-bit hashes that are stored in model files, and so must never change between releases."""

import hashlib
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from kinvec.data.id_normalization import normalize_id
from kinvec.typing import Int32Array, Int64Array, UInt64Array

type HashArray = Int64Array

EMPTY_HASHES: HashArray = np.zeros(0, np.int64)


class _Hasher(Protocol):
    def digest(self) -> bytes: ...


def hash_strings(strings: Iterable[str]) -> HashArray:
    """Return the 64-bit BLAKE2b hash of each of `strings`."""
    empty_hasher, digests = hashlib.blake2b(digest_size=8), bytearray()
    for string in strings:
        hasher = empty_hasher.copy()  # faster than the constructor
        hasher.update(string.encode("utf-8", "surrogatepass"))
        digests += hasher.digest()
    return np.frombuffer(digests, "<i8")


def truncate_digest(hasher: _Hasher) -> int:
    """Return the first 64 bits of the digest of the `hashlib` object `hasher`, as a signed int."""
    return int.from_bytes(hasher.digest()[:8], "little", signed=True)


def hash_ids(ids: Iterable[str]) -> HashArray:
    """Return `hash_strings` of `ids`, with equal hashes for the formats "7" and "7.0"."""
    return hash_strings(map(normalize_id, ids))


def hash_user_ids(ids: Iterable[str]) -> Int32Array:
    """Return the low 32 bits of `hash_ids`, which identify a user's row fingerprints."""
    return hash_ids(ids).astype(np.int32)


def combine_hashes(columns: Iterable[HashArray]) -> HashArray:
    """Return a hash of each row of one or more `columns`, with SplitMix64's finalizer."""
    row_hashes: UInt64Array = np.zeros((), np.uint64)
    for column in columns:
        row_hashes = column.view(np.uint64) + row_hashes
        row_hashes += np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            row_hashes ^= row_hashes >> np.uint64(shift)
            row_hashes *= np.uint64(multiplier)
        row_hashes ^= row_hashes >> np.uint64(31)
    return row_hashes.view(np.int64)
