"""One attempt at one request."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import lru_cache
from typing import Any

from scrapy import Request
from scrapy.http import Response
from xxhash import xxh32_hexdigest

from foxmw.compat import SKIP_DUPEFILTER
from foxmw.errors import FoxmwError
from foxmw.limits import Host, Identity, Lane, Terms
from foxmw.meta import IS_ROBOTS, options_of
from foxmw.urls import Address, Origin, basic_auth

HeaderValues = dict[bytes, list[bytes]]
AddressCheck = Callable[[Address], None]


class Cause(IntEnum):
    """Why a follow-up was made. The greater cause wins."""

    WAIT = 0
    RETRY = 1
    REDIRECT = 2
    BLOCK = 3
    HOOK = 4


@dataclass(frozen=True, slots=True)
class FollowUp:
    """A request for the driver to send in from the top, no sooner than `delay` seconds from now."""

    request: Request
    cause: Cause
    delay: float = 0.0
    reason: str = ""
    error: type[BaseException] | None = None
    """The type of error that it answers. Any other error ends the request."""


class Blame(Enum):
    """The smallest thing that the evidence holds responsible for a failure."""

    URL = "url"
    IDENTITY = "identity"
    HOST = "host"


@dataclass(slots=True)
class Diagnosis:
    """What is known of a failed attempt. Times are `Clock.now()`."""

    failures: int
    """How many of the page's attempts have failed, with this one."""
    first_at: float
    previous_at: float
    """When the page last failed before this attempt; now, if it never did."""
    blame: Blame = Blame.HOST
    refused: bool = False
    """The site asked for fewer requests: a 429, or a 403 with Retry-After or a used-up budget."""
    free: bool = False
    """Whether a retry should cost the page none of its retries."""
    error: type[BaseException] | None = None
    """The network's error, even if a middleware has since turned it into a response."""


class Job:
    """One attempt: the request, its host's state, its limits and its follow-up."""

    diagnosis: Diagnosis | None = None
    """Set by the gate after a network error, a 5xx or a refusal."""
    give_up: Callable[[], None] | None = None
    """Set by a layer whose retries are used up. The driver calls it, unless another layer makes a follow-up."""
    after_send: tuple[Callable[[], None], ...] = ()
    """Called once, as the download ends and before any middleware sees its result."""
    is_probe = False
    """The request only asks whether the host is up."""

    def __init__(self, request: Request, origin: Origin, host: Host, *, scheduled: bool = False) -> None:
        self.request = self.original = request
        self.origin, self.host = origin, host
        self.identity, self.sender = identity_of(request), host
        """The request's identity, and that identity's state at the host. Both are final in `before_send`."""
        self.scheduled = scheduled
        """Whether the request came from Scrapy's scheduler, and so can go back there."""
        self.is_robots = bool(request.meta.get(IS_ROBOTS))
        """Whether it asks for a robots.txt on behalf of a page."""
        self.meta = options_of(request)
        self.lane = Lane.of(request, origin.host, self.meta)
        self.limits: list[Terms] = []
        self.follow_up: FollowUp | None = None
        self.fault: FoxmwError | None = None
        """What is wrong with the response. A `Client` raises it, and a crawl passes the response on."""
        self.vet: AddressCheck | None = None
        """The guard's address check. A fetcher calls it on each address before it connects, and it may raise."""
        self.before_send: list[Callable[[Job], None]] = []
        """Called once the gate lets the request go, right before it is sent."""
        self.connect_time = 0.0
        """Set by the fetcher: seconds that passed before the request was written."""
        self.latency: float | None = None
        """Set by the gate: seconds on the wire. None if the answer came from elsewhere, such as a cache."""
        self._edits: list[tuple[HeaderValues, HeaderValues]] = []
        self._headers: HeaderValues | None = None

    def follow(self, follow_up: FollowUp) -> None:
        if self.follow_up is None or follow_up.cause >= self.follow_up.cause:
            self.follow_up = follow_up

    def again(self) -> Request:
        """A copy for another attempt at the same page, which passes the duplicate filter once."""
        request = self.copy()
        request.meta[SKIP_DUPEFILTER] = True
        return request

    def copy(self, **changes: Any) -> Request:
        """A copy of the request as it entered the chain; the arguments are those of `Request.replace`."""
        return self.without_edits(self.original.replace(**changes))

    def start_edits(self) -> None:
        """From here on, changes to the headers belong to this attempt alone."""
        self._headers = self._header_values()

    def end_edits(self) -> None:
        """From here on, changes to the headers last, as those of Scrapy's middlewares do."""
        if self._headers is not None:
            self._edits.append((self._headers, self._header_values()))
            self._headers = None

    def without_edits(self, request: Request) -> Request:
        """Undoes, in a copy of the request, what layers did to its headers."""
        unfinished = [] if self._headers is None else [(self._headers, self._header_values())]
        for before, after in reversed(self._edits + unfinished):
            for name in before.keys() | after.keys():
                old, new = before.get(name, []), after.get(name, [])
                # By identity, since a layer may mark a value as its own without changing it.
                if [*map(id, old)] != [*map(id, new)] and request.headers.getlist(name) == new:
                    request.headers.pop(name, None)
                    if name in before:
                        request.headers[name] = old
        return request

    def _header_values(self) -> HeaderValues:
        return {name: values[:] for name, values in dict.items(self.original.headers)}


def header_names(headers: HeaderValues) -> bytes:
    """All the names in lower case, each between spaces. One search of this is faster than a look-up in Headers."""
    return b" %b " % b" ".join(headers).lower()


def identity_of(request: Request) -> Identity | None:
    """The proxy and the credential that the request itself carries, if any."""
    headers, proxy = request.headers, request.meta.get("proxy")
    if not proxy and b"authorization" not in (names := header_names(headers)) and b"api-key" not in names:
        return None
    credential = headers.get(b"Authorization") or headers.get(b"X-Api-Key") or headers.get(b"Api-Key")
    return _identity(str(proxy or ""), headers.get(b"Proxy-Authorization"), credential)


@lru_cache(maxsize=4096)
def _identity(proxy: str, proxy_login: bytes | None, credential: bytes | None) -> Identity | None:
    login, _, address = proxy.split("://", 1)[-1].rpartition("@")
    if login:
        # As Scrapy will send it, so that the name is the same before and after its proxy middleware.
        proxy_login = basic_auth(login)
    address = address.partition("/")[0].partition("?")[0]
    if address and proxy_login:
        address += f"#{xxh32_hexdigest(proxy_login)}"
    # A list of parameters is a signature, which differs in each request.
    key = f"key#{xxh32_hexdigest(credential)}" if credential and b"," not in credential else ""
    return Identity(address, key) if address or key else None


Fetcher = Callable[[Job], Awaitable[Response]]

CURRENT_JOB: ContextVar[Job | None] = ContextVar("foxmw_job", default=None)
"""The job, for a download handler, which Scrapy gives only the request."""
