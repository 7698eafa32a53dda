"""Builds the request for a link in one step, where `follow` and a rule pass its arguments through a dozen calls."""

from time import monotonic_ns
from typing import Any

import scrapy.http.request
from scrapy import Request
from scrapy.http import HtmlResponse, TextResponse
from scrapy.link import Link
from scrapy.spiders import CrawlSpider

from foxmw.crawler.speedups import TRACKING, links, live_objects, share

TESTED = {
    "scrapy.http.request:Request.__init__": "1d3c8d2a",
    "scrapy.http.request:Request._set_body": "69245d33",
    "scrapy.http.response:Response.follow": "d5124a31",
    "scrapy.http.response.text:TextResponse.follow": "ff86f2f6",
    "scrapy.spiders.crawl:CrawlSpider._build_request": "3fe6f62c",
    **TRACKING,
    **links.TESTED,
}

_stock_follow, _stock_build = TextResponse.follow, CrawlSpider._build_request
_live_requests = live_objects(Request)


def apply(runtime: Any) -> None:
    links.apply(runtime)  # It refuses if the project has patched how URLs are joined or escaped.
    share(runtime, TextResponse, "follow", _stock_follow, _follow)
    share(runtime, CrawlSpider, "_build_request", _stock_build, _build)


def _follow(
    self: TextResponse,
    url: Any,
    callback: Any = None,
    method: str = "GET",
    headers: Any = None,
    body: Any = None,
    cookies: Any = None,
    meta: Any = None,
    encoding: str | None = None,
    priority: int = 0,
    dont_filter: bool = False,
    errback: Any = None,
    cb_kwargs: Any = None,
    flags: Any = None,
) -> Request:
    link, meta = url.url if type(url) is Link else url, dict(meta) if meta else None
    is_usual = type(self) is HtmlResponse and type(link) is str and type(priority) is int and encoding is None
    if is_usual and method == "GET" and not (headers or body or cookies or flags or (meta and "verbatim_url" in meta)):
        charset = self.encoding
        if request := _plain_get(links.absolute(self.base_url, link, charset), callback, errback, meta, charset):
            request.priority, request.dont_filter = priority, dont_filter
            request._cb_kwargs = dict(cb_kwargs) if cb_kwargs else None
            request.parent_id = self.request.id if self.request else None
            return request
    options = method, headers, body, cookies, meta, encoding, priority, dont_filter, errback, cb_kwargs, flags
    return _stock_follow(self, url, callback, *options)


def _build(self: CrawlSpider, rule_index: int, link: Link) -> Request:
    meta = {"rule": rule_index, "link_text": link.text, "rule_name": self._rules[rule_index].name}
    request = _plain_get(links.make_safe(link.url, "utf-8"), self._callback, self._errback, meta, "utf-8")
    return request or _stock_build(self, rule_index, link)


def _plain_get(url: str, callback: Any, errback: Any, meta: dict[str, Any] | None, encoding: str) -> Request | None:
    """`url` is escaped already. None leaves what is unusual or wrong to Scrapy."""
    if "://" not in url or not (callback is None or callable(callback)) or not (errback is None or callable(errback)):
        return None
    request = object.__new__(Request)
    _live_requests[request] = monotonic_ns()
    request._id = next(scrapy.http.request._request_ids)
    request._url = url
    request._encoding = encoding
    request._meta = meta
    request._body = b""
    request._cookies = request._headers = request._cb_kwargs = request._flags = request.parent_id = None
    request.method = "GET"
    request.priority = 0
    request.dont_filter = False
    request.callback = callback
    request.errback = errback
    return request
