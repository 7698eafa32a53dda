"""One request, from Scrapy's Request to its Response."""

import asyncio
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from scrapy import Request
from scrapy.exceptions import DownloadCancelledError, DownloadFailedError, DownloadTimeoutError, ResponseDataLossError
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes

from foxmw.compat import BodyFileResponse, body_file
from foxmw.job import HeaderValues, Job
from foxmw.transport.connection import Bind, Connection, route_for
from foxmw.transport.errors import SAFE_TO_REPEAT, StaleConnection
from foxmw.transport.messages import Head, ResponseParser, encode, wire_headers
from foxmw.transport.pool import ConnectionPool
from foxmw.urls import redact, split

_ABSENT = [b""]


class DownloadDefaults(NamedTuple):
    """What holds for a request whose meta says nothing."""

    timeout: float
    max_size: int
    fail_on_dataloss: bool = True
    bind: str | Bind | None = None


class Download(ResponseParser):
    """Sends a request once, and gathers the body within the limits of size and time."""

    connection: Connection

    def __init__(self, request: Request, defaults: DownloadDefaults) -> None:
        super().__init__(request.method)
        meta = request.meta
        self.request, self.url = request, request.url.partition("#")[0]
        self.origin, self._path = split(self.url)
        self.headers: HeaderValues = wire_headers(request.headers)
        """What will be sent. Changes do not reach the request."""
        self.proxy: str | None = meta.get("proxy")
        self.timeout: float = meta.get("download_timeout") or defaults.timeout
        self.max_size: int = meta.get("download_maxsize", defaults.max_size)
        self.body_file: str | Path | None = body_file(request) if "body_file" in meta else None
        self.flags: list[str] = []
        self._defaults = defaults
        self._buffer = BytesIO()  # Unlike a list of pieces, it hands over the whole body without a copy.
        self._output: BinaryIO = self._buffer
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        self.deadline = self._started + self.timeout

    async def run(self, pool: ConnectionPool, job: Job | None) -> None:
        bind = self.request.meta.get("bindaddress") or self._defaults.bind
        route = route_for(self.request, self.origin, self.proxy, bind)
        if not pool.keep_alive:
            self.headers[b"Connection"] = [b"close"]
        for_proxy = route.proxy_headers if route.proxied and not route.tunnel else None
        message = encode(self.request, self._authority(), self._path, self.headers, for_proxy)
        check = job.vet if job and not route.proxied else None
        with Path(self.body_file).open("wb") if self.body_file else nullcontext() as file:  # noqa: ASYNC230
            self._output = file or self._buffer
            reused = pool.take(route, self.request, check, self._started)
            try:
                self.connection = reused or await pool.connect(route, check, self.deadline, self.too_slow)
            finally:
                if job and not reused:
                    job.connect_time = self._loop.time() - self._started
            try:
                await self.connection.exchange(message, self, self.deadline)
            except (TimeoutError, ResponseDataLossError) as error:
                self._accept_part_or_raise(error)
            except DownloadFailedError as error:
                if self.started or not reused or self.method not in SAFE_TO_REPEAT:
                    raise
                pool.report_stale(route, self.request)
                raise StaleConnection("A reused connection closed before a response came.") from error
            finally:
                last = b"close" in self.headers.get(b"Connection", ())
                pool.give_back(self.connection, 0 if last else self.keep_for, self._loop.time())
        if self.ends_at_close:
            self.flags.append("partial")

    def on_head(self, head: Head) -> None:
        self.request.meta["download_latency"] = self._loop.time() - self._started
        self.before_body(head)
        self.check_size(head.length or 0, "Expected to receive")

    def before_body(self, head: Head) -> None:
        """For subclasses. It runs before the declared length is checked."""

    def on_body(self, data: bytes) -> None:
        self.check_size(self.size, "Received")
        self._output.write(data)

    def check_size(self, size: int, verb: str) -> None:
        if self.max_size and size > self.max_size:
            self._buffer.truncate(0)
            raise DownloadCancelledError(self.too_large(verb, size, "max", self.max_size))

    def too_large(self, verb: str, size: int, kind: str, limit: int) -> str:
        request = f"<{self.method} {redact(self.url)}>"
        return f"{verb} {size} bytes which is larger than download {kind} size ({limit}) in request {request}."

    def too_slow(self) -> str:
        return f"Getting {redact(self.url)} took longer than {self.timeout} seconds."

    def body(self) -> bytes:
        return self._buffer.getvalue()

    def response(self, body: bytes) -> Response:
        head = self.head
        assert head
        headers = head.headers()
        response: Response
        if self.body_file:
            response = BodyFileResponse(self.url, body_file=self.body_file)
        else:
            response = _response_class(head.fields, self.url, body)(self.url, body=body)
        response.status, response.headers, response.protocol = head.status, headers, head.protocol
        response.ip_address, response.flags = self.connection.address, self.flags
        if self.connection.layers:
            response.certificate = self.connection.layers[-1].certificate
        return response

    def _authority(self) -> str:
        authority, host = self.origin.authority, self.origin.host
        as_written = self.url.removesuffix(self._path).rpartition("@")[2]
        # A trailing dot stays, since servers tell the two spellings apart.
        return authority.replace(host, f"{host}.", 1) if f"{host}." in as_written else authority

    def _accept_part_or_raise(self, error: Exception) -> None:
        strict = self.request.meta.get("download_fail_on_dataloss", self._defaults.fail_on_dataloss)
        if self.head is None or (strict and not self.head.is_redirect):
            if isinstance(error, TimeoutError):
                raise DownloadTimeoutError(self.too_slow()) from None
            raise error
        if not self.ends_at_close:
            self.flags.append("dataloss")


def _response_class(fields: HeaderValues, url: str, body: bytes) -> type[Response]:
    """What Scrapy would choose, without its slow searches of the headers."""
    if b"Content-Disposition" in fields:
        return responsetypes.from_args(Headers(fields), url, body=body)
    content_type, encoding = fields.get(b"Content-Type", _ABSENT), fields.get(b"Content-Encoding", _ABSENT)
    declared = responsetypes.from_content_type(content_type[-1], encoding[-1])
    return responsetypes.from_args(url=url, body=body) if declared is Response else declared
