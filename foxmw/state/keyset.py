"""A compact set of 16-byte hashes."""

from typing import Protocol

KEY_SIZE = 16
# Buckets are split when they average this many keys, which keeps a search to about a microsecond.
BUCKET_KEYS = 128


class Keys(Protocol):
    def __contains__(self, key: bytes) -> bool: ...

    def add(self, key: bytes) -> bool:
        """Whether the key is new."""


class KeySet:
    """Keys lie end to end in byte strings, at about 18 bytes each; a Python set would take over 80."""

    def __init__(self) -> None:
        self._buckets = [bytearray()]
        self._size = 0
        # Growth splits one bucket at a time (linear hashing), so that no add stalls the event loop.
        self._round, self._next = 1, 0

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: bytes) -> bool:
        return key in self._bucket(key)

    def add(self, key: bytes) -> bool:
        """Whether the key is new."""
        bucket = self._bucket(key)
        if key in bucket:
            return False
        bucket += key
        self._size += 1
        if self._size > BUCKET_KEYS * len(self._buckets):
            self._split()
        return True

    def _bucket(self, key: bytes) -> bytearray:
        index = hash(key) % (2 * self._round)
        return self._buckets[index if index < len(self._buckets) else index - self._round]

    def _split(self) -> None:
        keys = bytes(self._buckets[self._next])
        self._buckets[self._next] = bytearray()
        self._buckets.append(bytearray())
        for start in range(0, len(keys), KEY_SIZE):
            key = keys[start : start + KEY_SIZE]
            self._bucket(key).extend(key)
        self._next += 1
        if self._next == self._round:
            self._round, self._next = 2 * self._round, 0
