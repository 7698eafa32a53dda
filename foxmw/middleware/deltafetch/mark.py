"""What is kept of a scraped page."""

import struct
from typing import NamedTuple, Self

LONGEST_FIELD = 255
# A stored format: a change needs a new version of each store.
_HEAD = struct.Struct("<d?BBB")


class Mark(NamedTuple):
    time: float
    """When the page was scraped, in seconds since 1970."""
    leaf: bool
    """Whether it gave items and no requests."""
    target: bytes = b""
    """The key of the URL that answered. Kept after a redirect, and with the fields below."""
    digest: bytes = b""
    etag: bytes = b""
    last_modified: bytes = b""

    def pack(self) -> bytes:
        time, leaf, target, digest, etag, last_modified = self
        head = _HEAD.pack(time, leaf, len(target), len(digest), len(etag))
        return head + target + digest + etag + last_modified

    @classmethod
    def unpack(cls, data: bytes) -> Self | None:
        """None for what is no mark, so that its page is fetched."""
        if len(data) < _HEAD.size:
            return None
        time, leaf, target, digest, etag = _HEAD.unpack_from(data)
        first = _HEAD.size + target
        second = first + digest
        third = second + etag
        if third > len(data):
            return None
        return cls(time, leaf, data[_HEAD.size : first], data[first:second], data[second:third], data[third:])
