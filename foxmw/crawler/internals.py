"""Everything that reaches past Scrapy's documented API. A new Scrapy release means rereading this file."""

import ssl

from pydispatch import dispatcher
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils._ssl import _make_ssl_context

_ANY = id(dispatcher.Any)


def has_receivers(crawler: Crawler, signal: object) -> bool:
    """Whether anyone listens. Sending a signal to nobody costs ten times as much as this."""
    for sender in (id(crawler), _ANY):
        signals = dispatcher.connections.get(sender)
        if signals and (signals.get(signal) or signals.get(dispatcher.Any)):
            return True
    return False


def tls_context(settings: BaseSettings) -> ssl.SSLContext:
    return _make_ssl_context(settings)
