"""What is kept of a scraped page."""

import struct
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

LONGEST_FIELD = 255
# Format 1 is the time, `leaf`, the lengths of three fields, and four fields. Format 2 sets those lengths to zero and
# goes on with its number, so a reader of format 1 sees a mark without fields, and can share the store.
_HEAD = struct.Struct("<d?BBB")
_FORMAT_2 = b"\x02"


class Mark(NamedTuple):
    time: float
    """When the page was scraped, in seconds since 1970."""
    leaf: bool
    """Whether it gave items and no requests."""
    target: bytes = b""
    """The key of the URL that answered. Kept after a redirect, and with a digest."""
    digest: bytes = b""
    """Of the body. Of the visible text in a client's marks, and in those of format 1."""
    etag: bytes = b""
    last_modified: bytes = b""
    lastmod: bytes = b""
    """A digest of the page's date in a sitemap."""
    passed: bytes = b""
    """A digest of the data that the request passed to its callback."""
    items: bytes = b""
    """The digests of its items, joined."""

    def pack(self) -> bytes:
        head, fields = _HEAD.pack(self.time, self.leaf, 0, 0, 0), self[2:]
        return b"".join((head, _FORMAT_2, bytes(map(len, fields[:-1])), *fields)) if any(fields) else head

    @classmethod
    def unpack(cls, data: bytes) -> Self | None:
        """None for what is no mark, or is of a newer format, so that its page is fetched."""
        if len(data) < _HEAD.size:
            return None
        time, leaf, *lengths = _HEAD.unpack_from(data)
        rest = data[_HEAD.size :]
        if not rest and not any(lengths):
            return cls(time, leaf)
        if not any(lengths):
            if not rest.startswith(_FORMAT_2) or len(rest) < 7:
                return None
            lengths, rest = [*rest[1:7]], rest[7:]
        bounds = pairwise([0, *accumulate(lengths), len(rest)])
        return cls(time, leaf, *(rest[start:end] for start, end in bounds)) if sum(lengths) <= len(rest) else None
