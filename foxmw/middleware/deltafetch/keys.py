"""The key that a page is marked under. A stored format: a change needs a new version of each store."""

from typing import Any

from scrapy import Request
from scrapy.spiders import CrawlSpider
from xxhash import xxh3_64_digest, xxh3_128_digest

from foxmw.context import Shared
from foxmw.job import Job
from foxmw.urls import url_key


class MarkKeys:
    """A key has 16 bytes for the page, by which it can be forgotten, and 8 for how it is asked for and read.

    The callback is part of it, since what one callback scraped says nothing of another.
    """

    def __init__(self, shared: Shared) -> None:
        self._fingerprint, self._shared = shared.fingerprint, shared

    def of(self, job: Job, callback: str) -> bytes:
        request, variant = job.original, b""
        if name := job.meta.deltafetch_key or request.meta.get("deltafetch_key"):
            page = named_page(name)
        elif self._fingerprint:
            page = named_page(self._fingerprint(request))
        else:
            page, variant = self.page_at(request.url), self._shared.page_key(request)
        return page + xxh3_64_digest(variant + callback.encode())

    def page_at(self, url: str) -> bytes:
        return url_key(url.partition("#")[0], self._shared.ignored_params(url))


def named_page(name: object) -> bytes:
    return xxh3_128_digest(b"key:" + (name if isinstance(name, bytes) else str(name).encode()))


def callback_name(request: Request) -> str:
    """A name for the code that reads the response, which is the same in every run."""
    callback = request.callback
    if callback is None:
        return "parse"
    name, spider = _name(callback), getattr(callback, "__self__", None)
    if name == "_callback" and isinstance(spider, CrawlSpider):
        # All rules share this method. Their numbers would shift whenever a rule is added.
        index = request.meta.get("rule", -1)
        if index in range(len(spider.rules)):
            rule = spider.rules[index]
            return f"Rule({_name(rule.callback)}, follow={rule.follow})"
        return f"Rule {index}"
    return name


def _name(callback: Any) -> str:
    if callback is None or isinstance(callback, str):
        return str(callback)
    callback = getattr(callback, "func", callback)
    return getattr(callback, "__name__", None) or type(callback).__name__
