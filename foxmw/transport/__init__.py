"""foxmw's own HTTP/1.1 client."""

from foxmw.transport.fetcher import WebFetcher

__all__ = ["WebFetcher"]
