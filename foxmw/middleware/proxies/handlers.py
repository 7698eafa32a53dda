"""Which download handlers can be trusted with a proxy. One that ignores meta["proxy"] would go directly."""

from typing import Any

from scrapy import Request
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.python import global_object_name

from foxmw.errors import ConfigError, HostRefused
from foxmw.middleware.proxies.options import ProxiesOptions
from foxmw.urls import WEB_SCHEMES


class Handlers:
    def __init__(self, options: ProxiesOptions, settings: BaseSettings, *, in_crawl: bool) -> None:
        """Raises ConfigError unless a crawl's handlers of http and https can use the pool."""
        self._trusted = options.trusted_handlers
        self._named = {**settings.getwithbase("DOWNLOAD_HANDLERS"), **settings.getdict("DOWNLOAD_HANDLERS_BY_NAME")}
        has_socks = any(each.url.startswith("socks") for each in options.addresses)
        for scheme in WEB_SCHEMES if in_crawl else ():
            if objection := self._objection(self._named[scheme]):
                raise ConfigError(f"proxies: {objection}")
            if has_socks and self._named[scheme] == default_settings.DOWNLOAD_HANDLERS_BASE[scheme]:
                raise ConfigError(
                    "proxies: Scrapy's default download handler cannot use a socks5 proxy. "
                    'Add ADDONS = {"foxmw.Addon": 100}, or list foxmw.crawler.handler.DownloadHandler '
                    "for http and https in DOWNLOAD_HANDLERS."
                )

    def check(self, request: Request, scheme: str) -> None:
        """Refuses a request that would, or might, go directly."""
        if scheme not in WEB_SCHEMES:
            raise HostRefused(f'A {scheme}: URL cannot use a proxy. meta["foxmw"]["skip"] lets it go directly.')
        if objection := self._objection(self._named.get(request.meta.get("download_handler"))):
            raise HostRefused(objection)

    def _objection(self, handler: Any) -> str:
        """Why the handler cannot be trusted with a proxy. Empty if it can, or is None."""
        path = global_object_name(handler) if isinstance(handler, type) else handler
        if not path or path.startswith(("foxmw.", "scrapy.")) or path in self._trusted:
            return ""
        return (
            f'The download handler {path} may ignore meta["proxy"] and go directly. '
            "If it obeys that key, list it in proxies.trusted_handlers."
        )
