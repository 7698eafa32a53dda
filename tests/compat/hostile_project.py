"""A project made of habits: the settings, middlewares and spider code that people write. It knows nothing of foxmw."""

import asyncio
import re
import socket
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import scrapy
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.downloadermiddlewares.redirect import RedirectMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request
from scrapy.exceptions import IgnoreRequest
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider
from scrapy.utils.request import request_from_dict

from tests.compat.hostile_site import HOSTS, NAMES, WANTED
from tests.compat.runner import crawl_all

AGENTS = ["Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0", "civicbot (+http://bot.test)"]
RETRY = "scrapy.downloadermiddlewares.retry.RetryMiddleware"


def pick(request, choices):
    """At random, but the same in every crawl."""
    return choices[zlib.crc32(urlsplit(request.url).path.encode()) % len(choices)]


class Reader(scrapy.Spider):
    name = "reader"

    @property
    def backlog(self):
        """In `state`, which a JOBDIR keeps."""
        return vars(self).setdefault("state", {}).setdefault("backlog", [])

    async def start(self):
        yield self.link(None, self.home)

    async def read(self, response):
        for item in self.items(response):
            yield item
        for tag, href in re.findall(r'<(\w+) href="(.*?)"', response.body.decode(errors="replace")):
            with suppress(ValueError):
                url = response.urljoin(href)
                if tag == "embed":
                    yield {"file_urls": [url]}
                elif tag == "object":
                    with suppress(Exception):
                        for item in self.items(await self.crawler.engine.download_async(scrapy.Request(url))):
                            yield item
                else:
                    yield self.link(response, url, method="POST" if tag == "form" else "GET")

    def go_on(self, response):
        while self.backlog:
            yield request_from_dict(self.backlog.pop(), spider=self)

    def items(self, response):
        if WANTED in response.body and urlsplit(response.url).path != "/":
            without_ports = re.sub(rb":\d+", b"", response.body)
            yield {"path": unquote(urlsplit(response.url).path), "sum": zlib.crc32(without_ports)}

    def link(self, response, url, meta=(), **fields):
        meta = {**dict(meta), **({"download_timeout": 0.05} if url.endswith("hangs") else {})}
        return scrapy.Request(url, self.read, meta=meta, headers={"X-Api-Key": "k"}, **fields)


class Rules(CrawlSpider, Reader):
    rules = [Rule(LinkExtractor(), "read")]

    async def start(self):
        yield scrapy.Request(self.home)


class Sitemaps(SitemapSpider, Reader):
    sitemap_rules = [("", "read")]

    @property
    def sitemap_urls(self):
        return [self.home + "robots.txt"]


class PassesMetaOn:
    def link(self, response, url, meta=(), **fields):
        return super().link(response, url, meta={**(response.meta if response else {}), **dict(meta)}, **fields)


class TriesAgainInErrback:
    def link(self, response, url, **fields):
        return super().link(response, url, errback=self.failed, **fields)

    def failed(self, failure):
        yield failure.request.replace(errback=None, dont_filter=True)


class HandlesStatuses:
    handle_httpstatus_list = [401, 403, 404, 429, 500]


class KeepsAJarForEachFolder:
    def link(self, response, url, meta=(), **fields):
        return super().link(response, url, meta={**dict(meta), "cookiejar": url.rpartition("/")[0]}, **fields)


class GoesDepthFirst:
    def link(self, response, url, **fields):
        return super().link(
            response, url, priority=len(url) % 7, dont_filter=urlsplit(url).path.count("/") > 2, **fields
        )


class ReadsTheJar:
    def items(self, response):
        yield from super().items(response)
        cookies = self.crawler.get_downloader_middleware(CookiesMiddleware)
        if cookies and response.url.endswith("/quoted/_get"):
            jar = cookies.jars[response.meta.get("cookiejar")]
            yield from ({"path": "/cookies/jar", "sum": each.name} for each in jar if each.path.endswith("quoted"))


class Middleware:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)


class RotatesAgents:
    def process_request(self, request):
        request.headers["User-Agent"] = pick(request, AGENTS)


class RotatesProxies(Middleware):
    def process_request(self, request):
        spider = self.crawler.spider
        # In `state`, or a resumed crawl would give a URL the dead proxy a second time.
        tries = vars(spider).setdefault("state", {}).setdefault("tries", Counter())
        tries[request.url] += 1
        # In an outage, a try lost to the proxy would let the order of requests decide which pages outlast it.
        may_fail = tries[request.url] == 1 and urlsplit(request.url).hostname in HOSTS
        request.meta["proxy"] = pick(request, spider.proxies + [spider.dead_proxy] * may_fail)


class Sleeps:
    async def process_request(self, request):
        await asyncio.sleep(pick(request, [0, 0, 0.02]))

    async def process_response(self, request, response):
        await asyncio.sleep(pick(request, [0, 0.01]))
        return response


class IgnoresErrors:
    def process_response(self, request, response):
        if response.status != 200:
            raise IgnoreRequest
        return response


class Resends:
    def process_response(self, request, response):
        return self.process_exception(request, None) or response if response.status >= 400 else response

    def process_exception(self, request, exception):
        tries = request.meta.get("tries", 0)
        return request.replace(meta={**request.meta, "tries": tries + 1}, dont_filter=True) if tries < 2 else None


class RetriesByHelper(Middleware):
    def process_response(self, request, response):
        failed = response.status in (403, 429, 503)
        return (failed and get_retry_request(request, spider=self.crawler.spider)) or response


class OwnRetry(RetryMiddleware):
    async def process_response(self, request, response):
        if response.status == 429:
            self.crawler.engine.pause()
            await asyncio.sleep(0.01)
            self.crawler.engine.unpause()
        return super().process_response(request, response)


class OwnRedirect(RedirectMiddleware):
    pass


class ErrorsBecomeResponses:
    def process_exception(self, request, exception):
        return scrapy.http.HtmlResponse(request.url, status=599)


class BacksOffBySlot(Middleware):
    def process_response(self, request, response):
        if slot := self.crawler.engine.downloader.slots.get(request.meta.get("download_slot")):
            slot.delay = 0.01 if response.status >= 400 else 0
        return response


class Signs:
    def process_request(self, request):
        return None if request.url.endswith(("?sig=1", "robots.txt")) else request.replace(url=request.url + "?sig=1")


class FetchesAToken(Middleware):
    """Requests wait in a list, and a request for a token goes in the place of each."""

    def process_request(self, request):
        if (
            "token" in request.meta
            or pick(request, [True, True, False])
            or request.callback != self.crawler.spider.read
        ):
            return None
        spider = self.crawler.spider
        again = request.replace(meta={**request.meta, "token": 1}, dont_filter=True)
        spider.backlog.append(again.to_dict(spider=spider))
        return scrapy.Request(spider.home, spider.go_on, meta={"token": None}, dont_filter=True, priority=1000)


class RetriesHttpErrors:
    def process_spider_exception(self, response, exception):
        tries = response.meta.get("waits", 0)
        if isinstance(exception, HttpError) and tries < 2:
            return [response.request.replace(meta={**response.meta, "waits": tries + 1}, dont_filter=True)]
        return None


def middlewares(entries):
    return {"DOWNLOADER_MIDDLEWARES": entries}


SPIDERS = [Reader, Rules, Sitemaps]
# A habit is a mixin of the spider, or settings.
HABITS = {
    "passes meta on": PassesMetaOn,
    "errback goes on": TriesAgainInErrback,
    "handles statuses": HandlesStatuses,
    "several jars": KeepsAJarForEachFolder,
    "priorities": GoesDepthFirst,
    "reads the jar": ReadsTheJar,
    "rotates agents": middlewares({RotatesAgents: 400}),
    "rotates proxies": middlewares({RotatesProxies: 350}),
    "sleeps": middlewares({Sleeps: 543}),
    "ignores errors": middlewares({IgnoresErrors: 543}),
    "resends": middlewares({Resends: 560}),
    "retries by helper": middlewares({RetriesByHelper: 500}),
    "own retry": middlewares({RETRY: None, OwnRetry: 550}),
    "own redirect": middlewares({"scrapy.downloadermiddlewares.redirect.RedirectMiddleware": None, OwnRedirect: 600}),
    "errors become responses": middlewares({ErrorsBecomeResponses: 120}),
    "backs off by slot": middlewares({BacksOffBySlot: 610}),
    "signs": middlewares({Signs: 450}),
    "moves robots": middlewares({"scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": 544}),
    "fetches a token": middlewares({FetchesAToken: 545}),
    "spider middleware retries": {"SPIDER_MIDDLEWARES": {RetriesHttpErrors: 51}},
    "browser": {"USER_AGENT": AGENTS[0]},
    "no retries": {"RETRY_ENABLED": False},
    "own statuses": {"RETRY_TIMES": 2, "RETRY_HTTP_CODES": [500, 503, 404]},
    "no cookies": {"COOKIES_ENABLED": False},
    "ignores robots": {"ROBOTSTXT_OBEY": False},
    "allows all": {"HTTPERROR_ALLOW_ALL": True, "DOWNLOAD_FAIL_ON_DATALOSS": False},
    "one at a time": {"CONCURRENT_REQUESTS": 1},
    "delay": {"DOWNLOAD_DELAY": 0.003, "CONCURRENT_REQUESTS_PER_DOMAIN": 1},
    "autothrottle": {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.01, "AUTOTHROTTLE_MAX_DELAY": 0.02},
    "cache": {"HTTPCACHE_ENABLED": True},
    "depth": {"DEPTH_LIMIT": 6, "DEPTH_PRIORITY": 1},
    "media redirects": {"MEDIA_ALLOW_REDIRECTS": True},
    "stops and resumes": {"JOBDIR": "job"},
}


def settings_of(habits):
    settings = {"ROBOTSTXT_OBEY": True, "DOWNLOADER_MIDDLEWARES": {}}
    settings |= {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}
    for habit in (HABITS[name] for name in habits if isinstance(HABITS[name], dict)):
        settings |= habit | middlewares(settings["DOWNLOADER_MIDDLEWARES"] | habit.get("DOWNLOADER_MIDDLEWARES", {}))
    return settings


def resolve_only_test_names():
    """Whatever a bad URL is taken to mean, it leads to loopback or nowhere."""
    lookup = socket.getaddrinfo

    def address(host):
        if (host if isinstance(host, bytes) else host.encode("idna")).decode() not in NAMES:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return "127.0.0.1"

    socket.gethostbyname = address
    socket.getaddrinfo = lambda host, *args, **kwargs: lookup(address(host), *args, **kwargs)


def crawl(settings, base, habits, arguments):
    """The pages and the files that the spider got, each as its path and its content's sum."""
    resolve_only_test_names()
    spider = type("Spider", (*(HABITS[name] for name in habits if isinstance(HABITS[name], type)), base), {})
    (report,) = crawl_all(settings, [(spider, arguments)])
    files = [file for item in report.items for file in item.get("files", ())]
    got = {(urlsplit(file["url"]).path, zlib.crc32(Path("files", file["path"]).read_bytes())) for file in files}
    return got | {(item["path"], item["sum"]) for item in report.items if "path" in item}
