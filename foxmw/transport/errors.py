"""Failures before a request is written, so that it is safe to send again whatever its method."""

from scrapy.exceptions import DownloadFailedError, DownloadTimeoutError


class NotSent(Exception):
    """No byte of the request left. Each subclass is also the type that Scrapy's own handler raises."""


class ConnectTimeout(NotSent, DownloadTimeoutError):
    """The time ran out before there was a connection."""


class HandshakeFailed(NotSent, DownloadFailedError):
    """The server hung up at once, TLS could not be agreed, or the certificate is not trusted."""


class StaleConnection(DownloadFailedError):
    """A GET or HEAD went out on a reused connection, which closed before any byte of the reply.

    The server had most likely closed it as idle. The next attempt gets a new connection.
    """
