"""What a token request or a login gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import inf

from scrapy import Request
from scrapy.http import Headers, Response

Send = Callable[[Request], Awaitable[Response]]


class Rejected(Exception):
    """The credentials gave no session. The message holds no secret."""


class Unavailable(Rejected):
    """The server could not say whether they are right."""


@dataclass(slots=True, eq=False)
class Session:
    """Times are `Clock.now()`."""

    headers: Headers
    expires: float = inf
    started: float = -inf
    sent: int = 0
    served: int = 0
    """The value of `sent` at the latest request that was accepted."""
    refused: bool = False
    must_be_used: bool = False
    """Set if the previous session expired unused. Otherwise renewals alone could use up a slow host's limit."""

    def is_stale(self, now: float) -> bool:
        return now >= self.expires and not (self.must_be_used and not self.sent)
