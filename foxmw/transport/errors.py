"""What went wrong, where Scrapy's own types do not say. Each error is also one of Scrapy's types."""

from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.exceptions import DownloadConnectionRefusedError, DownloadFailedError, DownloadTimeoutError
from twisted.internet.error import ConnectError, UserError
from twisted.web.client import RequestNotSent  # type: ignore[attr-defined]

from foxmw.retry_policy import UNKNOWN_NAME

SAFE_TO_REPEAT = ("GET", "HEAD", "OPTIONS", "DELETE", "TRACE")
"""The methods that Scrapy's own handlers send again when a reused connection dies."""


class NotSent(Exception):
    """No byte of the request left, so it is safe to send again whatever its method."""


class ConnectTimeout(NotSent, DownloadTimeoutError):
    """The time ran out before there was a connection."""


class HandshakeFailed(NotSent, DownloadFailedError):
    """The server hung up at once, TLS could not be agreed, or the certificate is not trusted."""


class ProxyFailed(NotSent):
    """The proxy failed, and the request never reached the site."""


class ProxyUnreachable(ProxyFailed, DownloadConnectionRefusedError):
    """The proxy has no address, accepts no connection, or fails at TLS."""


class ProxyTimeout(ProxyFailed, ConnectTimeout):
    """The time ran out before the proxy accepted a connection or opened a tunnel."""


class TunnelRefused(ProxyFailed, TunnelError):
    """The proxy refused the credentials or the server, or hung up."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """Of the answer to CONNECT, such as 407."""


class StaleConnection(DownloadFailedError):
    """A request that is safe to repeat went out on a reused connection, which closed before any byte of the reply.

    The server had most likely closed it as idle. The next attempt gets a new connection.
    """


_NOT_CONNECTED = (
    *UNKNOWN_NAME,
    NotSent,
    RequestNotSent,
    TunnelError,
    DownloadConnectionRefusedError,
    ConnectionRefusedError,
    ConnectError,
)


def was_sent(outcome: object) -> bool:
    """Whether the server may have got the request that ended in this response or error, from any handler."""
    # Twisted's TimeoutError is a ConnectError, but handlers also raise it for a slow answer.
    return not isinstance(outcome, _NOT_CONNECTED) or isinstance(outcome, UserError)
