"""A project's own downloader middlewares, beside the chain."""

import asyncio
import gzip

import pytest
from scrapy import Request
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.downloadermiddlewares.redirect import RedirectMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import HtmlResponse
from twisted.internet.defer import succeed

from tests.compat.spiders import path_of
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, gaps, page, redirect, site

STOCK = "scrapy.downloadermiddlewares."


class Component:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        return self

    def note(self, *words):
        self.crawler.spider.notes.append(words)


class Plain(Component):
    """Notes each call. It does what `meta["do"]` says for its name and the hook."""

    def act(self, hook, request, otherwise=None):
        name = type(self).__name__
        self.note(path_of(request.url), name, hook)
        match request.meta.get("do", {}).get(f"{name}.{hook}"):
            case "respond":
                return HtmlResponse(request.url, body=name.encode())
            case "reroute":
                return request.replace(url=f"{request.url}/next", meta={})
            case "raise":
                raise ValueError(name)
            case "ignore":
                raise IgnoreRequest
            case "close":
                raise CloseSpider("enough")
        return otherwise

    def process_request(self, request):
        return self.act("request", request)

    def process_response(self, request, response):
        return self.act("response", request, response)

    def process_exception(self, request, exception):
        return self.act("exception", request)


class Async(Plain):
    async def process_request(self, request):
        await asyncio.sleep(0)
        return super().process_request(request)

    async def process_response(self, request, response):
        await asyncio.sleep(0)
        return super().process_response(request, response)

    async def process_exception(self, request, exception):
        await asyncio.sleep(0)
        return super().process_exception(request, exception)


class Old(Plain):
    def process_request(self, request, spider):
        assert spider is self.crawler.spider
        return super().process_request(request)

    def process_response(self, request, response, spider):
        return super().process_response(request, response)

    def process_exception(self, request, exception, spider):
        return super().process_exception(request, exception)


class Twisted(Plain):
    def process_request(self, request):
        return succeed(super().process_request(request))

    def process_response(self, request, response):
        return succeed(super().process_response(request, response))


PLACES = {Plain: 100, Async: 450, Old: 543, Twisted: 800}


def every_move():
    """Each middleware does each thing in each hook; then all the same again, with each one recovering."""
    names = [cls.__name__ for cls in PLACES]
    for name in names:
        for hook in ("request", "response"):
            for move in ("respond", "reroute", "raise", "ignore"):
                yield {f"{name}.{hook}": move}
            for rescuer in names:
                for rescue in ("respond", "reroute", "raise"):
                    yield {f"{name}.{hook}": "raise", f"{rescuer}.exception": rescue}
        for other in names:
            yield {f"{name}.request": "respond", f"{other}.response": "raise"}
            yield {f"{name}.request": "respond", f"{other}.response": "reroute"}


def stories(report, moves):
    """For each case: the hooks that ran, in order, and how it ended."""
    told = [[] for _ in moves]
    for path, name, hook in report.notes:
        told[int(path.split("/")[1])].append(f"{name}.{hook}")
    for item in report.items:
        told[int(item["path"].split("/")[1])].append(item.get("error") or item["body"])
    return [f"{do}: {' '.join(story)}" for do, story in zip(moves, told, strict=True)]


@pytest.mark.parametrize("response_exceptions", [False, pytest.param(True, marks=needs_2_20)])
def test_hooks_run_in_scrapys_order_whatever_they_return_or_raise(serve, run, response_exceptions):
    origin, moves = serve(lambda hit: Reply(body="the site")), list(every_move())
    urls = [{"url": origin.url(f"/{index}"), "meta": {"do": do}} for index, do in enumerate(moves)]
    settings = {"DOWNLOADER_MIDDLEWARES": PLACES, "DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS": response_exceptions}
    stock, ours = (stories(run(side, urls, settings), moves) for side in ("stock", "addon"))
    differing = [f"stock {theirs}\nfoxmw {mine}" for theirs, mine in zip(stock, ours, strict=True) if theirs != mine]
    assert not differing, "\n".join(differing)


@needs_2_20
def test_a_hook_may_close_the_spider(serve, run, side):
    urls = [{"url": serve(site({})).url(), "meta": {"do": {"Old.response": "close"}}}]
    assert run(side, urls, {"DOWNLOADER_MIDDLEWARES": PLACES}).stats["finish_reason"] == "enough"


class OnlySuccesses:
    def process_response(self, request, response):
        if response.status != 200:
            raise IgnoreRequest
        return response

    def process_exception(self, request, exception):
        return HtmlResponse(request.url, body=b"fallback")


@pytest.mark.parametrize("priority", [100, 543])
def test_redirects_and_retries_stay_hidden_from_a_middleware_before_scrapys(serve, run, side, priority):
    pages = {"/moved": redirect("/new"), "/flaky": [Reply(500), page()], "/cut": [Reply(drop=True), Reply(body="real")]}
    origin = serve(site({**pages, "/dead": Reply(drop=True)}))
    settings = {"DOWNLOADER_MIDDLEWARES": {OnlySuccesses: priority}}
    report = run(side, [origin.url(path) for path in (*pages, "/dead")], settings)
    assert report.paths == ["/cut", "/dead", "/flaky", "/new"]
    assert (report.page("/cut")["body"], report.page("/dead")["body"]) == ("real", "fallback")


def test_a_redirects_body_stays_hidden_from_meta_refresh_and_decompression(serve, run, side):
    refresh = '<html><head><meta http-equiv="refresh" content="0;url=/paid"></head></html>'
    pages = {
        "/pay": Reply(307, refresh, [("Location", "/paid")]),
        "/packed": Reply(
            302, gzip.compress(b"moved" * 50)[:10] + b"junk", [("Location", "/new"), ("Content-Encoding", "gzip")]
        ),
    }
    origin = serve(site(pages))
    report = run(side, [{"url": origin.url("/pay"), "method": "POST", "body": "n=1"}, origin.url("/packed")])
    assert report.paths == ["/new", "/paid"]
    assert [(hit.method, hit.body) for hit in origin.seen("/paid")] == [("POST", b"n=1")]


class Watcher(Component):
    def process_response(self, request, response):
        self.note(response.status)
        return response


def test_a_middleware_sees_failures_first_when_retry_is_listed_before_it(serve, run, side):
    origin = serve(site({"/": [Reply(500), page()]}))
    listed = {f"{STOCK}retry.RetryMiddleware": 90, Watcher: 100}
    assert run(side, [origin.url()], {"DOWNLOADER_MIDDLEWARES": listed}).notes == [(500,), (200,)]


class Session(Component):
    """Sets cookies, logs in by itself, and retries by Scrapy's helper."""

    token = None

    async def process_request(self, request):
        if not request.url.endswith("/token"):
            self.token = self.token or (await self.crawler.engine.download_async(Request(request.url + "token"))).text
            request.headers["X-Token"] = self.token
            request.cookies["from"] = "middleware"

    def process_response(self, request, response):
        if response.body == b"empty":
            return get_retry_request(request, spider=self.crawler.spider, reason="empty")
        return response


@pytest.mark.parametrize("priority", [100, 543])
def test_a_middleware_may_set_cookies_await_requests_and_retry(serve, run, side, priority):
    origin = serve(site({"/token": Reply(body="t1"), "/": [Reply(body="empty"), page()]}))
    settings = {"DOWNLOADER_MIDDLEWARES": {Session: priority}, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    report = run(side, [origin.url()], settings | {"ROBOTSTXT_OBEY": False})
    sent = [(hit.headers["x-token"], hit.headers.get("cookie")) for hit in origin.seen("/")]
    assert sent == [("t1", "from=middleware")] * 2
    assert (report.paths, report.stats["retry/reason_count/empty"]) == (["/"], 1)


class RetryTeapots(RetryMiddleware):
    def process_response(self, request, response):
        return self._retry(request, "teapot") or response if response.status == 418 else response


class MarkHops(RedirectMiddleware):
    def _redirect(self, redirected, request, reason):
        redirected.headers["X-Hop"] = "yes"
        return super()._redirect(redirected, request, reason)


class NotedCookies(CookiesMiddleware):
    def process_response(self, request, response):
        response = super().process_response(request, response)
        self.crawler.spider.notes[:] = [cookie.name for cookie in self.jars[None]]
        return response


def test_subclasses_of_stock_middlewares_stay_in_charge(serve, run, route):
    pages = {"/": redirect("/tea", headers=[("Set-Cookie", "sid=1")]), "/tea": [Reply(418), page()], "/bad": Reply(500)}
    origin = serve(site(pages))
    stock = ["retry.RetryMiddleware", "redirect.RedirectMiddleware", "cookies.CookiesMiddleware"]
    listed = {STOCK + name: None for name in stock} | {RetryTeapots: 550, MarkHops: 600, NotedCookies: 700}
    report = run(route, [origin.url(), origin.url("/bad")], {"DOWNLOADER_MIDDLEWARES": listed})
    assert [(hit.headers["x-hop"], hit.headers["cookie"]) for hit in origin.seen("/tea")] == [("yes", "sid=1")] * 2
    assert (report.paths, report.notes, len(origin.seen("/bad"))) == (["/tea"], ["sid"], 1)


def test_a_stock_middleware_set_to_none_stays_off(serve, run, side):
    origin = serve(site({"/": redirect("/new"), "/bad": Reply(500)}))
    listed = {f"{STOCK}retry.RetryMiddleware": None, f"{STOCK}redirect.RedirectMiddleware": None}
    report = run(side, [origin.url(), origin.url("/bad")], {"DOWNLOADER_MIDDLEWARES": listed})
    assert report.errors == {"/": "HttpError", "/bad": "HttpError"}
    assert len(origin.hits) == 2


def test_use_scrapy_gives_each_job_back_to_scrapy(serve, run):
    pages = {"/": page("/bad", "/denied", "/no", "/hop"), "/bad": Reply(500), "/denied": Reply(403)}
    pages |= {"/hop": redirect("/end", headers=[("Set-Cookie", "sid=1")]), "/end": page("/deep")}
    origin = serve(site(pages), robots="User-agent: *\nDisallow: /no\nCrawl-delay: 500")
    layers = ["retry", "redirect", "cookies", "robots_txt", "dedup", "depth_limit", "concurrency", "autothrottle"]
    settings = {"FOXMW": {"use_scrapy": layers}, "ROBOTSTXT_OBEY": True, "DEPTH_LIMIT": 1}
    report = run("addon", [origin.url()], settings)
    assert report.paths == ["/", "/end"]
    assert report.errors == {"/bad": "HttpError", "/denied": "HttpError", "/no": "IgnoreRequest"}
    assert [len(origin.seen(path)) for path in ("/bad", "/denied", "/robots.txt")] == [3, 1, 1]
    assert (origin.seen("/end")[0].headers["cookie"], report.stats["depth/request_ignored_count"]) == ("sid=1", 1)


def test_single_layers_replace_only_their_own_stock_middleware(serve, run):
    origin = serve(site({"/": redirect("/bad", headers=[("Set-Cookie", "sid=1")]), "/bad": Reply(500)}))
    config = {"middleware": {"ratelimit": {"min_delay": "100ms"}, "retry": {"base_delay": "1ms"}}}
    listed = {"foxmw.middleware.RateLimit": 540, "foxmw.middleware.Retry": 545, Watcher: 800}
    report = run("stock", [origin.url()], {"DOWNLOADER_MIDDLEWARES": listed, "FOXMW": config})
    assert report.notes == [(302,), (500,), (500,), (500,), (500,)]
    assert sum(gaps(origin.hits)) > 0.3
    assert "referer" not in origin.hits[0].headers
    assert origin.hits[-1].headers["cookie"] == "sid=1"
