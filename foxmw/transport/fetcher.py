"""The fetcher of a `Client`."""

import asyncio
import ssl
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

from scrapy.exceptions import DecompressionError, DownloadTimeoutError
from scrapy.http import Response

from foxmw.config.schema import ClientOptions
from foxmw.job import Job
from foxmw.transport.decompress import ACCEPT_ENCODING, decompress, known_codings
from foxmw.transport.dialer import Dialer
from foxmw.transport.download import Defaults, Download
from foxmw.transport.pool import Pool
from foxmw.transport.resolver import Lookup, Resolver
from foxmw.transport.route import basic_auth
from foxmw.urls import Origin

MAX_CONNECTIONS = 128
KEEP_ALIVE = 30.0


class WebFetcher:
    """Fetches http and https. Building one blocks, since it reads the system's certificates.

    `resolver` replaces the system's DNS, and `tls` the default context, which verifies certificates.
    """

    def __init__(
        self, options: ClientOptions, *, resolver: Lookup | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        self._defaults = Defaults(options.timeout, options.max_size)
        self._proxies = getproxies()
        names = Resolver(size=10_000, ttl=60, timeout=options.timeout, threads=32, lookup=resolver)
        dialer = Dialer(names, tls or ssl.create_default_context())
        self._pool = Pool(dialer, limit=MAX_CONNECTIONS, keep_alive=KEEP_ALIVE)

    async def __call__(self, job: Job) -> Response:
        download = Download(job.request, self._defaults)
        download.headers.setdefault(b"Accept", [b"*/*"])
        if not download.body_file:
            download.headers.setdefault(b"Accept-Encoding", [ACCEPT_ENCODING])
        if download.userinfo:
            download.headers.setdefault(b"Authorization", [basic_auth(download.userinfo)])
        if self._proxies and "proxy" not in job.request.meta:
            download.proxy = self._proxy_for(download.origin)
        await download.run(self._pool, job)
        return download.response(await _decoded_body(download))

    async def close(self) -> None:
        await self._pool.close()

    def _proxy_for(self, origin: Origin) -> str | None:
        bypass = proxy_bypass_environment(f"{origin.host}:{origin.port}", self._proxies)
        return None if bypass else self._proxies.get(origin.scheme)


async def _decoded_body(download: Download) -> bytes:
    assert download.head
    body, fields = download.body(), download.head.fields
    if not body or b"Content-Encoding" not in fields:
        return body
    try:
        async with asyncio.timeout_at(download.deadline):
            for coding in known_codings(fields[b"Content-Encoding"]):
                body = await decompress(body, coding, download.max_size)
                download.check_size(len(body), "Decompressed")
                fields.pop(b"Content-Encoding", None)
    except TimeoutError:
        raise DownloadTimeoutError(download.too_slow()) from None
    except DecompressionError:
        # Browsers never read the body of a redirect, so servers get away with mislabelling it.
        if not (300 <= download.head.status < 400 and b"Location" in fields):
            raise
    return body
