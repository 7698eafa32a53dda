"""The contract of a store of marks."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol


class Summary(NamedTuple):
    has_marks: bool
    listings: frozenset[str]
    """The callbacks that read listings."""


class Store(Protocol):
    """Marks by spider and key; keys and marks are bytes. Any failure is a `StateError`.

    The constructor blocks, and checks that it can be used. Its user makes one call at a time.
    """

    async def summary(self, spider: str) -> Summary:
        """What is known of a spider. A run calls it often, which keeps its pending marks alive."""

    async def get(self, spider: str, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """The final marks among `keys`."""

    async def put(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        """Adds marks that are final at once."""

    async def stage(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        """Adds pending marks. Nobody sees them, and they vanish unless this store commits them."""

    async def commit(self, spider: str) -> None:
        """Makes the pending marks final. They replace older ones."""

    async def add_listings(self, spider: str, callbacks: Collection[str]) -> None:
        """Final at once, since a listing can only cause more to be fetched."""

    async def counts(self) -> dict[str, int]:
        """The number of final marks of each spider that has any."""

    async def forget(self, spider: str, prefix: bytes) -> list[bytes]:
        """Removes the marks whose keys start with `prefix`, and returns them."""

    async def clear(self, spider: str) -> None:
        """Removes a spider's marks and listings."""

    async def close(self) -> None:
        """Drops the pending marks."""
