"""The entry in DOWNLOADER_MIDDLEWARES."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler

from foxmw.crawler.runtime import Runtime


class ChainMiddleware:
    """The whole chain, built from the config: `DOWNLOADER_MIDDLEWARES = {"foxmw.ChainMiddleware": 540}`."""

    def __init__(self, crawler: Crawler) -> None:
        self._runtime = Runtime.of(crawler)
        self._runtime.join_chain(self)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_request(self, request: Request) -> Request:
        """Scrapy calls this only for a download that began before the spider opened, which then starts over."""
        self._runtime.install()
        self._runtime.downloader.unscheduled.add(request)
        return request
