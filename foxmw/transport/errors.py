"""What went wrong, where Scrapy's own types do not say. Each error is also one of Scrapy's types."""

from scrapy.exceptions import DownloadConnectionRefusedError, DownloadFailedError, DownloadTimeoutError


class NotSent(Exception):
    """No byte of the request left, so it is safe to send again whatever its method."""


class ConnectTimeout(NotSent, DownloadTimeoutError):
    """The time ran out before there was a connection."""


class HandshakeFailed(NotSent, DownloadFailedError):
    """The server hung up at once, TLS could not be agreed, or the certificate is not trusted."""


class ProxyFailed(NotSent):
    """The proxy failed, and the request never reached the site. `tunnel.TunnelRefused` is one too."""


class ProxyUnreachable(ProxyFailed, DownloadConnectionRefusedError):
    """The proxy has no address, accepts no connection, or fails at TLS."""


class ProxyTimeout(ProxyFailed, ConnectTimeout):
    """The time ran out before the proxy accepted a connection or opened a tunnel."""


class StaleConnection(DownloadFailedError):
    """A request that is safe to repeat went out on a reused connection, which closed before any byte of the reply.

    The server had most likely closed it as idle. The next attempt gets a new connection.
    """
