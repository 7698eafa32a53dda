"""The entry in ADDONS."""

from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

from foxmw.crawler.middleware import ChainMiddleware

ORDER = 540
HANDLER = "foxmw.crawler.handler.DownloadHandler"
# Only Scrapy's own handler can follow these.
TWISTED_ONLY = (
    "DOWNLOADER_CLIENTCONTEXTFACTORY",
    "DOWNLOADER_CLIENT_TLS_METHOD",
    "DNS_RESOLVER",
    "TWISTED_DNS_RESOLVER",
)


class Addon:
    """Adds `ChainMiddleware` and foxmw's faster download handler, wherever the project has made no choice."""

    def update_settings(self, settings: BaseSettings) -> None:
        middlewares = settings["DOWNLOADER_MIDDLEWARES"]
        listed = map(load_object, middlewares)
        if not any(isinstance(each, type) and issubclass(each, ChainMiddleware) for each in listed):
            middlewares.set("foxmw.ChainMiddleware", ORDER, "addon")
        if all(settings[name] == getattr(default_settings, name) for name in TWISTED_ONLY):
            for scheme in ("http", "https"):
                chosen = settings["DOWNLOAD_HANDLERS_BASE"][scheme] != default_settings.DOWNLOAD_HANDLERS_BASE[scheme]
                if not (chosen or scheme in settings["DOWNLOAD_HANDLERS"]):
                    settings["DOWNLOAD_HANDLERS"].set(scheme, HANDLER, "addon")
