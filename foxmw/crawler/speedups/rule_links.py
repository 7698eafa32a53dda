"""Builds no request for a link of a CrawlSpider's rule that is sure to be dropped, as a duplicate or offsite."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.link import Link
from scrapy.spiders import CrawlSpider, crawl

from foxmw.crawler.callbacks import VISIT
from foxmw.crawler.speedups import overridden, repeated_links
from foxmw.crawler.speedups.repeated_links import Repeats, counters, link_watchers, spider_watchers

TESTED = {"scrapy.spiders.crawl:CrawlSpider": "773e194b 33b66d42", **repeated_links.TESTED}


def apply(runtime: Any) -> None:
    spider = runtime.crawler.spider
    if not isinstance(spider, CrawlSpider):
        return
    own = overridden(spider, CrawlSpider, "_requests_to_follow", "_build_request")
    if watchers := link_watchers(runtime) + spider_watchers(runtime.crawler) + own:
        raise NotConfigured(f"{watchers[0]} must see every link")
    spider._requests_to_follow = partial(_follow, spider, counters(runtime))  # type: ignore[method-assign]


def _follow(spider: CrawlSpider, start: Callable[[Response], Repeats], response: Response) -> Iterable[Request | None]:
    # A spider that reads the requests itself may change them, and so make them new.
    caller = sys._getframe(1)
    reader = caller.f_back.f_globals.get("__name__", "") if caller.f_back else ""
    if caller.f_code is CrawlSpider.parse_with_rules.__code__ and reader.startswith(("scrapy.core.", "foxmw.")):
        return _Page(spider, start(response)).requests(response)
    return CrawlSpider._requests_to_follow(spider, response)


class _Page:
    """Stands in for the spider while Scrapy follows the links of one page."""

    def __init__(self, spider: CrawlSpider, repeats: Repeats) -> None:
        self._spider, self._rules, self._repeats = spider, spider._rules, repeats

    def requests(self, response: Response) -> Iterator[Request]:
        try:
            yield from filter(None, CrawlSpider._requests_to_follow(self, response))  # type: ignore[arg-type]
        finally:
            if visit := VISIT.get():
                visit.requests += self._repeats.total
            self._repeats.finish()

    def _build_request(self, rule_index: int, link: Link) -> Request | None:
        is_watched = self._rules[rule_index].process_request is not crawl._identity_process_request
        if not is_watched and self._repeats.drops(link.url):
            return None
        request = self._spider._build_request(rule_index, link)
        return request if is_watched or self._repeats.keeps(request) else None
