"""foxmw's HTTP client as a Scrapy download handler."""

import logging
import math
import sys
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any, cast

from OpenSSL import SSL
from scrapy import Request, signals
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError, NotConfigured, ResponseDataLossError, StopDownload
from scrapy.http import Response
from scrapy.resolver import dnscache
from scrapy.settings import BaseSettings
from scrapy.utils.asyncio import is_asyncio_available
from twisted.python.failure import Failure
from twisted.web.iweb import UNKNOWN_LENGTH

from foxmw.compat import SETTING_DEFAULTS
from foxmw.crawler.seams import has_receivers
from foxmw.job import CURRENT_JOB
from foxmw.transport.download import Download, DownloadDefaults
from foxmw.transport.messages import Head
from foxmw.transport.pool import ConnectionPool
from foxmw.transport.resolver import Resolver
from foxmw.transport.tls import context_for
from foxmw.urls import Address, redact

logger = logging.getLogger(__name__)

# As in Scrapy's own handler, for a request that DownloadTimeoutMiddleware has not seen.
FALLBACK_TIMEOUT = 10
MAX_CONNECTIONS = 4096


class DownloadHandler(BaseDownloadHandler):
    """Downloads http and https as Scrapy's default handler does, with less CPU.

    It makes the same TLS handshake, sends the download signals, and honours names pinned in Scrapy's DNS cache.

    Unlike Scrapy's, it replaces a request's own Content-Length with the real one, and allows 16 MiB of response headers
    in all rather than 16 KiB a line. By default it keeps as many connections as Scrapy's, half the limit on open files,
    but at most 4,096.
    """

    def __init__(self, crawler: Crawler) -> None:
        if not is_asyncio_available():
            raise NotConfigured("foxmw's download handler needs the asyncio reactor, or no reactor.")
        super().__init__(crawler)
        settings = crawler.settings
        self._defaults = DownloadDefaults(
            FALLBACK_TIMEOUT,
            settings.getint("DOWNLOAD_MAXSIZE"),
            settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS"),
            settings.get("DOWNLOAD_BIND_ADDRESS"),
        )
        self._warn_size = settings.getint("DOWNLOAD_WARNSIZE")
        self._logs_tls = settings.getbool("DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING")
        self._warned_of_dataloss = False
        resolver = _CrawlResolver(
            size=settings.getint("DNSCACHE_SIZE") if settings.getbool("DNSCACHE_ENABLED") else 0,
            ttl=math.inf,
            timeout=settings.getfloat("DNS_TIMEOUT"),
            threads=settings.getint("REACTOR_THREADPOOL_MAXSIZE"),
        )
        self._pool = ConnectionPool(
            resolver,
            context_for(settings),
            limit=_connection_limit(settings),
            keep_alive=settings.getfloat(
                "CONNECTION_KEEPALIVE_TIMEOUT", SETTING_DEFAULTS["CONNECTION_KEEPALIVE_TIMEOUT"]
            ),
        )

    async def download_request(self, request: Request) -> Response:
        download, job = _CrawlDownload(request, self._defaults, self.crawler, self._warn_size), CURRENT_JOB.get()
        # A new connection copies the context, and would keep the job alive for as long as it is pooled.
        CURRENT_JOB.set(None)
        try:
            await download.run(self._pool, job)
        except StopDownload as stop:
            download.flags.append("download_stopped")
            if stop.fail:
                stop.response = download.response(download.body())
                raise
        except ResponseDataLossError:
            self._warn_of_dataloss(request)
            raise
        finally:
            CURRENT_JOB.set(job)
        if self._logs_tls and download.origin.scheme == "https":
            _log_tls(download)
        return download.response(download.body())

    async def close(self) -> None:
        await self._pool.close()

    def _warn_of_dataloss(self, request: Request) -> None:
        if not self._warned_of_dataloss:
            self._warned_of_dataloss = True
            logger.warning(
                "Got data loss in %s. To process broken responses, set DOWNLOAD_FAIL_ON_DATALOSS = False. "
                "This is logged once.",
                redact(request.url),
            )


class _CrawlResolver(Resolver):
    """Prefers Scrapy's DNS cache, where projects pin names to addresses."""

    async def resolve(self, host: str) -> Sequence[Address]:
        if pinned := dnscache.get(host):
            # Scrapy's default resolver keeps one address as text, and its other keeps a list of Twisted's.
            return [ip_address(pinned)] if isinstance(pinned, str) else [ip_address(each.host) for each in pinned]
        return await super().resolve(host)


class _CrawlDownload(Download):
    """Adds Scrapy's signals and its warnings about size."""

    def __init__(self, request: Request, defaults: DownloadDefaults, crawler: Crawler, warn_size: int) -> None:
        super().__init__(request, defaults)
        self._crawler, meta = crawler, request.meta
        if "download_maxsize" in meta:
            warn_size = 0  # Whoever sets a request's own limit expects a body of that size.
        else:
            self.max_size = getattr(crawler.spider, "download_maxsize", self.max_size)
            warn_size = getattr(crawler.spider, "download_warnsize", warn_size)
        self._warn_size: int = meta.get("download_warnsize", warn_size)

    def before_body(self, head: Head) -> None:
        if has_receivers(self._crawler, signals.headers_received):
            length = UNKNOWN_LENGTH if head.length is None else head.length
            self._send(signals.headers_received, headers=head.headers(), body_length=length)

    def on_body(self, data: bytes) -> None:
        super().on_body(data)
        if has_receivers(self._crawler, signals.bytes_received):
            self._send(signals.bytes_received, data=data)

    def check_size(self, size: int, verb: str) -> None:
        try:
            super().check_size(size, verb)
        except DownloadCancelledError as error:
            logger.warning("%s", error)
            raise
        if self._warn_size and size > self._warn_size:
            logger.warning("%s", self.too_large(verb, size, "warn", self._warn_size))
            self._warn_size = 0

    def _send(self, signal: object, **arguments: Any) -> None:
        crawler = self._crawler
        results = crawler.signals.send_catch_log(signal, request=self.request, spider=crawler.spider, **arguments)
        for receiver, result in results:
            if isinstance(result, Failure) and isinstance(result.value, StopDownload):
                logger.debug("Download stopped for %s from signal handler %r", redact(self.url), receiver)
                raise result.value


def _log_tls(download: Download) -> None:
    tls = download.connection.layers[-1]
    session, certificate = cast(SSL.Connection, tls.session), tls.certificate
    version, cipher = session.get_protocol_version_name(), session.get_cipher_name()
    logger.debug("SSL connection to %s using protocol %s, cipher %s", download.origin.host, version, cipher)
    if certificate:
        parsed = certificate.original.to_cryptography()
        logger.debug("SSL connection certificate: issuer %r, subject %r", parsed.issuer, parsed.subject)


def _connection_limit(settings: BaseSettings) -> int:
    """The setting, else half of the files that the process may open, up to MAX_CONNECTIONS."""
    if settings.get("CONCURRENT_CONNECTIONS_PER_HANDLER") is not None:
        return settings.getint("CONCURRENT_CONNECTIONS_PER_HANDLER")
    if sys.platform == "win32":
        return 480  # Its select() takes 512 sockets.
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, files // 2)
