"""Makes Scrapy's own download handlers keep the rules that foxmw's handler keeps.

They check each address before they connect, resend nothing below the gate, and log no secret. A handler
whose insides are not known gets a DNS look-up beforehand instead.
"""

import asyncio
import logging
import re
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Any

from twisted.python.failure import Failure
from twisted.web.client import HTTPConnectionPool

from foxmw.clock import Clock
from foxmw.crawler.hooks import CrawlJob
from foxmw.crawler.seams import is_stock, wrap
from foxmw.errors import PrivateAddress
from foxmw.job import CURRENT_JOB, AddressCheck, Job
from foxmw.transport.errors import SAFE_TO_REPEAT, StaleConnection
from foxmw.urls import redact

LOOKUP_TTL = 60.0
_HANDLERS = "scrapy.core.downloader.handlers"
_TWISTED, _AIOHTTP = f"{_HANDLERS}.http11", f"{_HANDLERS}._aiohttp"
# The errors after which Twisted and aiohttp would resend by themselves.
_UNANSWERED = {
    "RequestNotSent",
    "RequestTransmissionFailed",
    "ResponseNeverReceived",
    "ClientOSError",
    "ServerDisconnectedError",
}
_URL = re.compile(r"https?://[^\s>]+")


def adapt_handler(handler: Any) -> bool:
    """Prepares a handler, and says whether it then checks the very address that it connects to."""
    modules = {cls.__module__ for cls in type(handler).__mro__}
    if _TWISTED in modules and isinstance(pool := getattr(handler, "_pool", None), HTTPConnectionPool):
        pool.retryAutomatically = False
        wrap(pool, "_newConnection", _connect)
        wrap(pool, "getConnection", _reuse)
    elif _AIOHTTP in modules and (session := getattr(handler, "_session", None)):
        session._retry_connection = False
        wrap(session.connector, "connect", _reuse_aiohttp)
        wrap(session.connector, "_resolve_host", _resolve)
    else:
        return type(handler).__module__ == "foxmw.crawler.handler"
    # A subclass, such as scrapy-playwright's, may send a request by other means.
    return is_stock(handler)


async def look_up_and_check(job: Job, clock: Clock) -> None:
    """For a handler that resolves names out of reach, the best check is a look-up of our own."""
    if job.origin.address or not (check := _address_check(job)):
        return
    expires, addresses = job.host.state.get("addresses", (0.0, ()))
    if clock.now() >= expires:
        with suppress(OSError, UnicodeError):  # The handler will say so, or reaches the host in its own way.
            found = await asyncio.get_running_loop().getaddrinfo(job.lane.host, None, type=socket.SOCK_STREAM)
            addresses = [ip_address(entry[4][0]) for entry in found]
            job.host.state["addresses"] = clock.now() + LOOKUP_TTL, addresses
    for address in addresses:
        check(address)


def raise_if_stale(job: Job, error: Exception) -> None:
    """Names the error of a reused connection that died unanswered, after which the gate sends the request again."""
    assert isinstance(job, CrawlJob)
    unanswered = {type(error).__name__, type(error.__cause__).__name__} & _UNANSWERED
    if unanswered and job.reused_connection and job.request.method in SAFE_TO_REPEAT:
        job.needs_new_connection = True
        raise StaleConnection(f"{job.lane.host} closed a kept-alive connection without an answer") from error


@contextmanager
def redacted_logs() -> Iterator[None]:
    """Scrapy's handlers put whole URLs in their warnings about size and lost data."""

    def hide_secrets(record: logging.LogRecord) -> bool:
        record.msg, record.args = _URL.sub(lambda url: redact(url[0]), record.getMessage()), None
        return True

    loggers = [logging.getLogger(name) for name in (_TWISTED, f"{_HANDLERS}._base_streaming")]
    for logger in loggers:
        logger.addFilter(hide_secrets)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(hide_secrets)


def _address_check(job: Job) -> AddressCheck | None:
    """None through a proxy, which looks the name up itself."""
    return None if job.request.meta.get("proxy") else job.vet


def _current_job() -> CrawlJob | None:
    job = CURRENT_JOB.get()
    return job if isinstance(job, CrawlJob) else None


def _reuse(get_connection: Any, key: object, endpoint: Any) -> Any:
    if job := _current_job():
        if job.needs_new_connection:
            return get_connection.__self__._newConnection(key, endpoint)
        job.reused_connection = True  # Unless `_connect` is called after all.
    return get_connection(key, endpoint)


def _connect(connect: Callable[..., Any], key: object, endpoint: Any) -> Any:
    if (job := _current_job()) is None:
        return connect(key, endpoint)
    job.reused_connection = False
    loop, resolver = asyncio.get_event_loop(), None
    started = loop.time()
    if check := _address_check(job):
        inner = getattr(endpoint, "_wrappedEndpoint", endpoint)
        resolver = _CheckingResolver(inner._reactor.nameResolver, check)
        inner._getNameResolverAndMaybeWarn = lambda reactor: resolver

    def connected(result: object) -> object:
        job.connect_time = loop.time() - started
        refusal = resolver and resolver.refusal
        return Failure(refusal) if refusal and isinstance(result, Failure) else result  # type: ignore[no-untyped-call]

    return connect(key, endpoint).addBoth(connected)


class _CheckingResolver:
    """Stands between Twisted's name resolver and one connection, and passes on only the allowed addresses."""

    def __init__(self, resolver: Any, check: AddressCheck) -> None:
        self._resolver, self._check = resolver, check
        self._passed = False
        self._refusal: PrivateAddress | None = None

    @property
    def refusal(self) -> PrivateAddress | None:
        return None if self._passed else self._refusal

    def resolveHostName(self, receiver: Any, *args: Any, **kwargs: Any) -> Any:
        self._receiver = receiver
        self.resolutionBegan, self.resolutionComplete = receiver.resolutionBegan, receiver.resolutionComplete
        return self._resolver.resolveHostName(self, *args, **kwargs)

    def addressResolved(self, address: Any) -> None:
        try:
            self._check(ip_address(address.host))
        except PrivateAddress as refusal:
            self._refusal = refusal
        else:
            self._passed = True
            self._receiver.addressResolved(address)


def _reuse_aiohttp(connect: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if job := _current_job():
        job.reused_connection = True  # Unless `_resolve` is called after all.
    return connect(*args, **kwargs)


async def _resolve(resolve: Callable[..., Awaitable[list[Any]]], *args: Any, **kwargs: Any) -> list[Any]:
    """aiohttp calls this for each new connection."""
    if job := _current_job():
        job.reused_connection = False
    results = await resolve(*args, **kwargs)
    if job and (check := _address_check(job)):
        for result in results:
            check(ip_address(result["host"]))
    return results
