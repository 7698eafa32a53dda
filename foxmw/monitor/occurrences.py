"""Lets a message be logged once for each host, rule or other subject."""

from collections.abc import Hashable
from functools import lru_cache
from itertools import count

MAX_REMEMBERED = 50_000


class Occurrences:
    """Counts by subject. Past `MAX_REMEMBERED` subjects, it forgets the one that has been quiet for longest."""

    def __init__(self) -> None:
        self._counter = lru_cache(MAX_REMEMBERED)(lambda subject: count(1))

    def add(self, *subject: Hashable) -> int:
        """How often it has occurred, with this time."""
        return next(self._counter(subject))

    def is_first(self, *subject: Hashable) -> bool:
        return self.add(*subject) == 1
