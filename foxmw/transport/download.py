"""One request, from Scrapy's Request to its Response."""

import asyncio
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.exceptions import DownloadCancelledError, DownloadTimeoutError, ResponseDataLossError
from scrapy.http import BodyFileResponse, Response
from scrapy.responsetypes import responsetypes

from foxmw.job import HeaderValues, Job, Vet
from foxmw.transport.connection import Connection
from foxmw.transport.errors import ConnectTimeout
from foxmw.transport.head import Head
from foxmw.transport.message import encode, spelled
from foxmw.transport.pool import Pool
from foxmw.transport.reader import Reader
from foxmw.transport.route import Bind, Route, route_for
from foxmw.urls import redact, split


class Defaults(NamedTuple):
    """What holds for a request whose meta says nothing."""

    timeout: float
    max_size: int
    fail_on_dataloss: bool = True
    bind: str | Bind | None = None


class Download(Reader):
    """Sends a request once, and gathers the body within the limits of size and time."""

    connection: Connection

    def __init__(self, request: Request, defaults: Defaults) -> None:
        super().__init__(request.method)
        meta = request.meta
        self.request, self.url = request, request.url.partition("#")[0]
        self.origin, self._path = split(self.url)
        authority = self.url.removesuffix(self._path).partition("://")[2]
        self.userinfo, _, self._host_as_written = authority.rpartition("@")
        self.headers: HeaderValues = spelled(request.headers)
        """What will be sent. Changes do not reach the request."""
        self.proxy: str | None = meta.get("proxy")
        self.timeout: float = meta.get("download_timeout") or defaults.timeout
        self.max_size: int = meta.get("download_maxsize", defaults.max_size)
        self.body_file: str | Path | None = meta.get("body_file") or None
        self.flags: list[str] = []
        self._defaults = defaults
        self._pieces: list[bytes] = []
        self._write: Any = self._pieces.append
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        self.deadline = self._started + self.timeout

    async def run(self, pool: Pool, job: Job | None) -> None:
        bind = self.request.meta.get("bindaddress") or self._defaults.bind
        route = route_for(self.request, self.origin, self.proxy, bind)
        if not pool.keep_alive:
            self.headers[b"Connection"] = [b"close"]
        message = self._message(route)
        vet = job.vet if job and not route.proxied else None
        with Path(self.body_file).open("wb") if self.body_file else nullcontext() as file:  # noqa: ASYNC230
            if file:
                self._write = file.write
            self.connection = pool.take(route, vet, self._started) or await self._dial(pool, route, vet, job)
            try:
                await self.connection.exchange(message, self, self.deadline)
            except (TimeoutError, ResponseDataLossError) as error:
                self._cut_short(error)
            finally:
                last = b"close" in self.headers.get(b"Connection", ())
                pool.give_back(self.connection, 0 if last else self.keep_for, self._loop.time())
        if self.ends_at_close:
            self.flags.append("partial")

    def on_head(self, head: Head) -> None:
        self.request.meta["download_latency"] = self._loop.time() - self._started
        self.announce(head)
        self.check_size(head.length or 0, "Expected to receive")

    def announce(self, head: Head) -> None:
        """Sees the head before its length is checked."""

    def on_body(self, data: bytes) -> None:
        self.check_size(self.size, "Received")
        self._write(data)

    def check_size(self, size: int, verb: str) -> None:
        if self.max_size and size > self.max_size:
            self._pieces.clear()
            raise DownloadCancelledError(self.too_large(verb, size, "max", self.max_size))

    def too_large(self, verb: str, size: int, kind: str, limit: int) -> str:
        request = f"<{self.method} {redact(self.url)}>"
        return f"{verb} {size} bytes which is larger than download {kind} size ({limit}) in request {request}."

    def too_slow(self) -> str:
        return f"Getting {redact(self.url)} took longer than {self.timeout} seconds."

    def body(self) -> bytes:
        return b"".join(self._pieces)

    def response(self, body: bytes) -> Response:
        head = self.head
        assert head
        headers = head.headers()
        response: Response
        if self.body_file:
            response = BodyFileResponse(self.url, body_file=self.body_file)
        else:
            cls = _declared_class(head.fields) or responsetypes.from_args(headers, self.url, body=body)
            response = cls(self.url, body=body)
        response.status, response.headers, response.protocol = head.status, headers, head.protocol
        response.certificate, response.ip_address = self.connection.certificate, self.connection.address
        response.flags = self.flags
        return response

    def _message(self, route: Route) -> bytes:
        target, extra = self._path if self._path.startswith("/") else f"/{self._path}", b""
        authority, host = self.origin.authority, self.origin.host
        if f"{host}." in self._host_as_written:
            authority = authority.replace(host, f"{host}.", 1)  # Servers tell the two spellings apart.
        if route.forwards:
            target, extra = f"http://{authority}{target}", route.proxy_lines
        return encode(self.request, authority, target, self.headers, extra)

    async def _dial(self, pool: Pool, route: Route, vet: Vet | None, job: Job | None) -> Connection:
        try:
            async with asyncio.timeout_at(self.deadline):
                return await pool.dial(route, vet)
        except TimeoutError:
            raise ConnectTimeout(self.too_slow()) from None
        finally:
            if job:
                job.connect_time = self._loop.time() - self._started

    def _cut_short(self, error: Exception) -> None:
        """Raises, unless the request accepts part of a body."""
        strict = self.request.meta.get("download_fail_on_dataloss", self._defaults.fail_on_dataloss)
        if strict or self.head is None:
            if isinstance(error, TimeoutError):
                raise DownloadTimeoutError(self.too_slow()) from None
            raise error
        if not self.ends_at_close:
            self.flags.append("dataloss")


def _declared_class(fields: HeaderValues) -> type[Response] | None:
    """What Scrapy would choose, in the usual case and without its slow searches of the headers."""
    if b"Content-Type" not in fields or b"Content-Encoding" in fields:
        return None
    cls = responsetypes.from_content_type(fields[b"Content-Type"][-1])
    return None if cls is Response else cls
