"""What spiders, pipelines and feeds do."""

import asyncio
import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from PIL import Image
from scrapy import Request, signals
from scrapy.exceptions import CloseSpider, DontCloseSpider, DropItem, StopDownload
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from tests.compat.spiders import Walker, path_of
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, page, peak_in_flight, redirect, site, text


class Inline(Walker):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.opened, signals.spider_opened)
        return spider

    async def opened(self):
        await self.ask("/login")

    async def start(self):
        await self.ask("/old")
        yield Request(self.urls[0])

    async def parse(self, response):
        await asyncio.gather(self.ask("/flaky"), self.ask("/"), self.ask("/gone"))
        try:
            await self.ask("/cut")
        except Exception as error:
            self.notes.append(type(error).__name__)
        yield self.describe(response)

    async def ask(self, path):
        response = await Request(self.urls[0] + path[1:])
        self.notes.append(f"{path_of(response.url)} {response.status}")


@needs_2_20
@pytest.mark.parametrize("extra", [{}, {"TWISTED_REACTOR_ENABLED": False}], ids=["reactor", "reactorless"])
def test_requests_can_be_awaited_anywhere(serve, run, route, extra):
    pages = {"/login": page(headers=[("Set-Cookie", "sid=1")]), "/old": redirect("/new"), "/gone": Reply(404)}
    origin = serve(site({**pages, "/flaky": [Reply(500), page()], "/cut": Reply(drop=True)}))
    settings = {"CONCURRENT_REQUESTS": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1, "ROBOTSTXT_OBEY": True}
    report = run(route, [origin.url()], settings | extra, spider=Inline)
    assert sorted(report.notes) == ["/ 200", "/flaky 200", "/gone 404", "/login 200", "/new 200", "DownloadFailedError"]
    assert {hit.headers.get("cookie") for hit in origin.seen()[1:]} == {"sid=1"}


class EarlyPipeline:
    """Downloads before the spider has opened."""

    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        return self

    async def open_spider(self):
        spider = self.crawler.spider
        spider.notes.append((await self.crawler.engine.download_async(Request(spider.urls[0] + "old"))).status)


@pytest.mark.parametrize("dupefilter", ["scrapy.dupefilters.RFPDupeFilter", "scrapy.dupefilters.BaseDupeFilter"])
def test_a_pipeline_may_download_as_it_opens(serve, run, side, dupefilter):
    origin = serve(site({"/old": redirect("/new")}))
    settings = {"ITEM_PIPELINES": {EarlyPipeline: 1}, "DUPEFILTER_CLASS": dupefilter, "ROBOTSTXT_OBEY": True}
    assert run(side, [origin.url()], settings).notes == [200]


class ToFile(Walker):
    def parse(self, response):
        yield {"path": path_of(response.url), "saved": Path(response.body_file).read_bytes()}


@needs_2_20
def test_body_file_gets_the_last_body_only(serve, run, route, tmp_path):
    origin = serve(
        site({"/old": Reply(302, "moved away", [("Location", "/new")]), "/new": [Reply(500, "oh"), text("data")]})
    )
    urls = [
        {"url": origin.url("/old"), "meta": {"body_file": str(tmp_path / "saved")}},
        {"url": origin.url("/temp"), "meta": {"body_file": True}},
    ]
    report = run(route, urls, {"HTTPCACHE_ENABLED": True}, spider=ToFile, env={"TMPDIR": str(tmp_path)})
    assert (report.page("/new")["saved"], report.page("/temp")["saved"]) == (b"data", page().body.encode())


class Gallery(Walker):
    def parse(self, response):
        files = [response.urljoin(path) for path in ("/a.txt", "/moved.txt", "/flaky.txt", "/gone.txt", "/no.txt")]
        yield {"path": path_of(response.url), "file_urls": files, "image_urls": [response.urljoin("/a.png")]}


def test_media_pipelines_store_files_within_the_hosts_cap(serve, run, side, tmp_path):
    Image.new("RGB", (9, 9)).save(image := io.BytesIO(), "PNG")
    pages = {
        "/a.png": Reply(body=image.getvalue(), headers=[("Content-Type", "image/png")], delay=0.02),
        "/a.txt": Reply(body="a", delay=0.02),
        "/moved.txt": redirect("/b.txt"),
        "/b.txt": text("b"),
        "/flaky.txt": [Reply(500), text("c")],
        "/gone.txt": Reply(404),
    }
    origin = serve(site(pages), robots="User-agent: *\nDisallow: /no")
    settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1, "scrapy.pipelines.images.ImagesPipeline": 2},
        "FILES_STORE": "files",
        "IMAGES_STORE": "images",
        "MEDIA_ALLOW_REDIRECTS": True,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
        "ROBOTSTXT_OBEY": True,
    }
    report = run(side, [origin.url("/1"), origin.url("/2")], settings, spider=Gallery, noisy=True)
    for item in report.items:
        assert [(tmp_path / "files" / file["path"]).read_text() for file in item["files"]] == ["a", "b", "c"]
        assert (tmp_path / "images" / item["images"][0]["path"]).exists()
    assert (len(report.items), len(origin.seen("/a.txt")), peak_in_flight(origin.hits)) == (2, 1, 1)
    assert "referer" not in origin.seen("/a.txt")[0].headers


def test_feeds_get_every_item(serve, run, side, tmp_path):
    origin = serve(site({"/": page("/1", "/2")}))
    feeds = {
        "all.json": {"format": "json"},
        "all.csv": {"format": "csv", "fields": ["path"]},
        "part-%(batch_id)d.jsonl": {"format": "jsonlines", "batch_item_count": 2},
    }
    report = run(side, [origin.url()], {"FEEDS": feeds})
    assert json.loads((tmp_path / "all.json").read_text()) == report.items
    assert sorted(row["path"] for row in csv.DictReader((tmp_path / "all.csv").open())) == ["/", "/1", "/2"]
    assert [len(path.read_text().splitlines()) for path in sorted(tmp_path.glob("part-*"))] == [2, 1]


class Rules(CrawlSpider):
    name = "rules"
    rules = [Rule(LinkExtractor(allow="/item"), "parse_item"), Rule(LinkExtractor(deny="/skip"))]

    async def start(self):
        yield Request(self.urls[0])

    def parse_item(self, response):
        yield {"path": path_of(response.url), "status": response.status, "depth": response.meta["depth"]}


def test_a_crawl_spider_follows_its_rules(serve, run, side):
    pages = {"/": page("/list", "/skip", "/item/1"), "/list": redirect("/list/1"), "/item/1": page("/item/9")}
    origin = serve(site({**pages, "/list/1": page("/", "/item/1", "/item/2")}))
    report = run(side, [origin.url()], spider=Rules)
    assert sorted((item["path"], item["depth"]) for item in report.items) == [("/item/1", 1), ("/item/2", 2)]


class Sitemap(SitemapSpider):
    name = "sitemap"

    def __init__(self, urls):
        self.sitemap_urls = urls
        super().__init__()

    def parse(self, response):
        yield {"path": path_of(response.url), "status": response.status}


def test_a_sitemap_spider_starts_from_robots_txt(serve, run, side):
    def sitemap(kind, entry, *paths):
        entries = "".join(f"<{entry}><loc>{origin.url(path)}</loc></{entry}>" for path in paths)
        return f'<{kind} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{kind}>'.encode()

    pages = {
        "/index.xml": lambda hit: Reply(
            200, sitemap("sitemapindex", "sitemap", "/a.xml.gz"), [("Content-Type", "text/xml")]
        ),
        "/a.xml.gz": lambda hit: Reply(
            200, gzip.compress(sitemap("urlset", "url", "/1", "/2", "/no")), [("Content-Type", "application/gzip")]
        ),
    }
    origin = serve(
        site(pages), robots=lambda hit: text(f"User-agent: *\nDisallow: /no\nSitemap: {origin.url('/index.xml')}")
    )
    assert run(side, [origin.url("/robots.txt")], {"ROBOTSTXT_OBEY": True}, spider=Sitemap).paths == ["/1", "/2"]


def test_a_meta_refresh_is_a_redirect(serve, run, side):
    def refresh(target, seconds=0):
        return Reply(body=f'<html><meta http-equiv="refresh" content="{seconds};url={target}"></html>')

    origin = serve(site({"/": refresh("/a"), "/a": redirect("/b"), "/b": refresh("/c"), "/c": refresh("/d", 500)}))
    report = run(side, [origin.url()], keep_meta=["redirect_reasons"])
    assert [(item["path"], item["redirect_reasons"]) for item in report.items] == [
        ("/c", ["meta refresh", 302, "meta refresh"])
    ]


class Stopper(Walker):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.on_headers, signals.headers_received)
        crawler.signals.connect(spider.on_bytes, signals.bytes_received)
        return spider

    def on_headers(self, request):
        if request.url.endswith("/headers"):
            raise StopDownload(fail=False)

    def on_bytes(self, request):
        if "/bytes" in request.url:
            raise StopDownload(fail=request.url.endswith("fail"))


DOWNLOAD_SIGNALS = ["request_reached_downloader", "headers_received", "response_downloaded", "request_left_downloader"]


def test_download_signals_are_sent_and_may_stop_a_download(serve, run, route):
    origin = serve(lambda hit: page(kb=600))
    urls = [origin.url(path) for path in ("/whole", "/headers", "/bytes", "/bytes-fail")]
    report = run(route, urls, spider=Stopper, counted=DOWNLOAD_SIGNALS, keep_meta=["download_slot", "download_latency"])
    sizes = [len(report.page(path)["body"]) for path in ("/headers", "/bytes", "/whole")]
    assert 0 == sizes[0] < sizes[1] < sizes[2]
    assert (report.page("/bytes")["flags"], report.errors) == (["download_stopped"], {"/bytes-fail": "StopDownload"})
    assert [report.signals[name] for name in DOWNLOAD_SIGNALS] == [4, 4, 3, 4]
    assert report.page("/whole")["download_slot"] == origin.hits[0].host
    assert report.page("/whole")["download_latency"] > 0


class Many(Walker):
    def parse(self, response):
        for n in range(6):
            yield {"n": n}


class ManyAsync(Walker):
    async def parse(self, response):
        for n in range(6):
            yield {"n": n}


class Rendezvous:
    """Lets items through only in fours: two from each of two responses."""

    def open_spider(self):
        self.barrier, self.inside = asyncio.Barrier(4), 0

    async def process_item(self, item):
        self.inside += 1
        item["inside"] = self.inside
        await self.barrier.wait()
        self.inside -= 1
        if item["n"] == 0:
            raise DropItem("the first")
        return item


@pytest.mark.parametrize("spider", [Many, ManyAsync])
def test_asynchronous_pipelines_run_concurrent_items_at_a_time(serve, run, side, spider):
    origin, settings = serve(site({})), {"ITEM_PIPELINES": {Rendezvous: 1}, "CONCURRENT_ITEMS": 2}
    report = run(side, [origin.url("/1"), origin.url("/2")], settings, spider=spider)
    assert (len(report.items), report.stats["item_dropped_count"]) == (10, 2)
    assert max(item["inside"] for item in report.items) == 4


class Restless(Walker):
    """Feeds the engine from `start`, `scheduler_empty` and `spider_idle`, then closes from a callback."""

    async def start(self):
        self.crawler.signals.connect(self.idle, signals.spider_idle)
        yield {"path": "start item", "status": 0}
        for n in range(3):
            yield Request(f"{self.urls[0]}{n}")
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)

    def idle(self):
        self.crawler.engine.crawl(Request(self.urls[0] + "idle", self.last))
        raise DontCloseSpider

    def last(self, response):
        yield self.describe(response)
        raise CloseSpider("done")


def test_a_spider_may_feed_and_close_the_engine_itself(serve, run, side):
    report = run(side, [serve(site({})).url()], {"DOWNLOAD_DELAY": 0.02, "CONCURRENT_REQUESTS": 1}, spider=Restless)
    assert (report.paths, report.stats["finish_reason"]) == (["/0", "/1", "/2", "/idle", "start item"], "done")
