"""A compact set of 16-byte hashes, which a file can keep."""

from pathlib import Path
from typing import BinaryIO

from foxmw.errors import StateError
from foxmw.files import failing_as_state_error

KEY_SIZE = 16
HEADER = b"foxmw keys v1".ljust(KEY_SIZE - 1) + b"\n"
# Buckets are split when they average this many keys, which keeps a search to about a microsecond.
BUCKET_KEYS = 128


class KeySet:
    """Keys lie end to end in byte strings, at about 18 bytes each; a Python set would take over 80."""

    def __init__(self, path: Path | None = None, *, buffered: bool = True) -> None:
        """Unless `buffered`, each key is written at once, and so survives a kill."""
        self._buckets = [bytearray()]
        self._size = 0
        # Growth splits one bucket at a time (linear hashing), so that no add stalls the event loop.
        self._round, self._next = 1, 0
        self._file: BinaryIO | None = None
        if path:
            with failing_as_state_error("use", path):
                self._load(path)
                self._file = path.open("ab", buffering=-1 if buffered else 0)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: bytes) -> bool:
        return key in self._bucket(key)

    def add(self, key: bytes) -> bool:
        """Whether the key is new."""
        bucket = self._bucket(key)
        if key in bucket:
            return False
        if self._file:
            with failing_as_state_error("use", self._file.name):
                self._file.write(key)
        bucket += key
        self._size += 1
        if self._size > BUCKET_KEYS * len(self._buckets):
            self._split()
        return True

    def discard(self, key: bytes) -> None:
        """Forgets a key in memory only."""
        bucket = self._bucket(key)
        if (start := bucket.find(key)) >= 0:
            del bucket[start : start + KEY_SIZE]
            self._size -= 1

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with failing_as_state_error("use", file.name):
                file.close()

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

    def _load(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.seek(0)
            header = file.read(KEY_SIZE)
            if not header:
                file.write(HEADER)
            elif header != HEADER:
                raise StateError(f"{path} is damaged, or was written by a newer foxmw")
            while len(key := file.read(KEY_SIZE)) == KEY_SIZE:
                self.add(key)
            # A crash can leave half a key at the end.
            file.truncate(file.tell() - len(key))
