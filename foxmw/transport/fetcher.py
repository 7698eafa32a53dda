"""The fetcher of a `Client`."""

import asyncio
import ssl
import sys
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

from scrapy.exceptions import DownloadTimeoutError
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.compat import DecompressionError
from foxmw.config.schema import ClientOptions
from foxmw.job import Job
from foxmw.meta import IS_ROBOTS
from foxmw.transport.decompress import ACCEPT_ENCODING, decompress, split_codings
from foxmw.transport.download import Download, DownloadDefaults
from foxmw.transport.pool import ConnectionPool
from foxmw.transport.resolver import Lookup, Resolver
from foxmw.transport.tls import TlsContext, context_for
from foxmw.urls import Origin, basic_auth, userinfo_of

MAX_CONNECTIONS = 128
KEEP_ALIVE = 30.0


class WebFetcher:
    """Fetches http and https. The constructor blocks, since it reads the system's certificates.

    `resolver` replaces the system's DNS, and `tls` the default context, which verifies certificates.

    `resolver` is an `async def resolve(host)` that gives a list of `ipaddress` objects. Answers are cached for 60 s.
    IPv4 goes first, and the next address is tried after a failure or 250 ms. Up to 128 idle connections are kept for 30
    s, or less if the server's Keep-Alive says so.

    It adds User-Agent, `Accept: */*` and Accept-Encoding, unless the request sets them, even to None. `user:password@`
    in a URL becomes basic auth. It decodes up to three nested encodings, and an unknown one stays in Content-Encoding.
    It accepts the malformed replies that Scrapy does, and more that browsers do. A body that ends with its connection
    has the flag `partial`.

    These meta keys of Scrapy's work: download_timeout, download_maxsize, download_fail_on_dataloss, download_latency,
    body_file, bindaddress, proxy, proxy_headers and verbatim_url.
    """

    def __init__(
        self, options: ClientOptions, *, resolver: Lookup | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        self._defaults = DownloadDefaults(options.timeout, options.max_size)
        self._proxies = getproxies()
        names = Resolver(size=10_000, ttl=60, timeout=options.timeout, threads=32, lookup=resolver)
        self._pool = ConnectionPool(names, tls or _default_tls(), limit=MAX_CONNECTIONS, keep_alive=KEEP_ALIVE)

    async def __call__(self, job: Job) -> Response:
        download = Download(job.request, self._defaults)
        download.headers.setdefault(b"Accept", [b"*/*"])
        if not download.body_file:
            download.headers.setdefault(b"Accept-Encoding", [ACCEPT_ENCODING])
        if userinfo := userinfo_of(download.url):
            download.headers.setdefault(b"Authorization", [basic_auth(userinfo)])
        if self._proxies and "proxy" not in job.request.meta:
            download.proxy = self._proxy_for(download.origin)
        await download.run(self._pool, job)
        return download.response(await _decoded_body(download))

    async def close(self) -> None:
        await self._pool.close()

    def _proxy_for(self, origin: Origin) -> str | None:
        bypass = proxy_bypass_environment(f"{origin.host}:{origin.port}", self._proxies)
        return None if bypass else self._proxies.get(origin.scheme)


def _default_tls() -> TlsContext:
    if sys.platform == "win32":
        return ssl.create_default_context()  # pyOpenSSL cannot read the Windows certificate store.
    return context_for(BaseSettings({"DOWNLOAD_VERIFY_CERTIFICATES": True, "DOWNLOADER_CLIENT_TLS_CIPHERS": "DEFAULT"}))


async def _decoded_body(download: Download) -> bytes:
    assert download.head
    body, fields = download.body(), download.head.fields
    if not body or b"Content-Encoding" not in fields:
        return body
    try:
        async with asyncio.timeout_at(download.deadline):
            known, unknown = split_codings(fields[b"Content-Encoding"])
            for coding in known:
                body = await decompress(body, coding, download.max_size)
                download.check_size(len(body), "Decompressed")
        if not unknown:
            del fields[b"Content-Encoding"]
        elif known:
            fields[b"Content-Encoding"] = unknown
    except TimeoutError:
        raise DownloadTimeoutError(download.too_slow()) from None
    except DecompressionError:
        # Nobody needs the body of a redirect, or of an error in place of robots.txt.
        if not (download.head.is_redirect or (download.head.status >= 300 and download.request.meta.get(IS_ROBOTS))):
            raise
    return body
