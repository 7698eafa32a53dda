"""Dedup, in the place of Scrapy's dupefilter."""

from typing import Self

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter

from foxmw.crawler.runtime import Runtime
from foxmw.errors import Duplicate


class DupeFilter(BaseDupeFilter):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(Runtime.of(crawler))

    def open(self) -> None:
        self._runtime.install()
        self.request_seen = self._runtime.driver.is_duplicate  # type: ignore[method-assign]

    def log(self, request: Request, spider: Spider) -> None:
        self._runtime.screens.count(Duplicate, request)
