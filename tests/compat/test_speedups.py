"""Speed-ups change nothing but the speed, and step aside for a Scrapy that they were not tested with."""

import asyncio
import gc
import inspect
from collections import Counter
from functools import wraps
from importlib import import_module
from urllib.parse import urljoin

import pytest
import scrapy.http.response.text
from scrapy.core.engine import ExecutionEngine
from scrapy.core.scraper import Scraper
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spiders import CrawlSpider, Rule

from foxmw import ConfigError
from foxmw.compat import BEFORE_2_20
from foxmw.crawler import speedups
from foxmw.crawler.seams import check_seams
from tests.compat.runner import crawl_all, settings_for
from tests.compat.spiders import Walker, path_of
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, address, page, redirect, site

PAGES = {"/": page("/a", "/a", "/old", "/gone"), "/a": page("/", "/b"), "/old": redirect("/b"), "/gone": Reply(404)}
SINCE_2_20 = ("engine_step", "decompression", "feed_fields", "downloader_middlewares", "stats", "files_pipeline")
SINCE_2_20 += ("page_encoding", "link_requests", "selector_lists", "loader_trees")
OFF = "Speed-ups switched off"
COUNTED = (
    "dupefilter/",
    "depth/",
    "offsite/",
    "request_depth",
    "urllength/",
    "spider_exc",
    "item_",
    "scheduler/",
    "foxmw/skip",
)


def with_speedups(on):
    return {"FOXMW": {"speedups": on}}


@pytest.mark.parametrize("name", [name for name in speedups.NAMES if not (BEFORE_2_20 and name in SINCE_2_20)])
def test_the_installed_scrapy_is_one_that_the_speedup_knows(name):
    """On a new Scrapy: read what changed in the code shown, add its hashes to TESTED, and run the suite."""
    tested = import_module(f"foxmw.crawler.speedups.{name}").TESTED
    hashes = {path: speedups.source_hash(path) for path in tested}
    assert {path: found for path, found in hashes.items() if found not in tested[path].split()} == {}


def test_a_hash_covers_all_of_each_functions_source(monkeypatch):
    read, codes = speedups._text_of, []
    monkeypatch.setattr(speedups, "_text_of", lambda code: codes.append(code) or read(code))
    speedups._source.cache_clear()
    for name in set(speedups.NAMES) - set(SINCE_2_20 if BEFORE_2_20 else ()):
        for path in import_module(f"foxmw.crawler.speedups.{name}").TESTED:
            speedups.source_hash(path)
    assert codes and [code for code in codes if read(code) != inspect.getsource(code)] == []


def test_a_crawl_is_the_same_with_and_without_them(serve, run):
    origin, counted = serve(site(PAGES)), ("response_received", "item_scraped", "request_reached_downloader")
    fast, plain = (run("addon", [origin.url()], with_speedups(on), counted=counted) for on in (True, False))
    assert (fast.paths, fast.errors) == (plain.paths, plain.errors) == (["/", "/a", "/b"], {"/gone": "HttpError"})
    assert fast.signals == plain.signals
    for key in ("dupefilter/filtered", "request_depth_max", "scheduler/enqueued", "foxmw/done"):
        assert fast.stats[key] == plain.stats[key]
    assert (OFF in fast.log) == BEFORE_2_20


class Ruled(CrawlSpider, Walker):
    """Its first rule sees each of its requests, and the others overlap."""

    allowed_domains = (address(0), address(1))
    rules = (
        Rule(LinkExtractor(allow="watched"), "read", process_request="note"),
        Rule(LinkExtractor(allow="menu"), "read", follow=True),
        Rule(LinkExtractor(), "read", follow=True),
    )

    def read(self, response):
        yield self.describe(response)
        if response.url.endswith("/menu2"):
            raise ValueError("the callback failed")

    def note(self, request, response):
        self.notes.append((path_of(response.url), path_of(request.url)))
        return request


class Insisting(Ruled):
    async def parse_with_rules(self, response, *args, **kwargs):
        async for output in super().parse_with_rules(response, *args, **kwargs):
            if isinstance(output, scrapy.Request) and response.url.endswith("/last"):
                output.meta["cookiejar"] = 1
            yield output


class Noting:
    """A spider middleware that notes all that it sees."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.notes = crawler.spider.notes
        return middleware

    async def process_spider_output(self, response, result):
        async for output in result:
            if isinstance(output, scrapy.Request):
                self.notes.append((output.url, repr(output.headers), output.meta.get("depth"), output.priority))
            yield output

    def process_spider_exception(self, response, exception):
        self.notes.append((repr(exception),))
        return [{"rescued": True}]


class InnerNoting(Noting):
    pass


ONE_AT_A_TIME = {"CONCURRENT_REQUESTS": 1, "DEPTH_PRIORITY": 1}
OWN_MIDDLEWARES = {"SPIDER_MIDDLEWARES": {Noting: 543, InnerNoting: 850}, "REFERRER_POLICY": "origin-when-cross-origin"}


@pytest.mark.parametrize(
    ("spider", "settings"),
    [(Ruled, {}), (Ruled, {"DEPTH_LIMIT": 2}), (Insisting, {}), (Ruled, OWN_MIDDLEWARES)],
    ids=["plain", "depth limit", "edited requests", "own middlewares"],
)
def test_link_rules_give_the_same_pages_and_stats_and_the_project_sees_the_same(serve, run, spider, settings):
    def reply(hit):
        menu = ["/menu1", "/menu1#top", "/menu2", "/watched", origin.url("/menu3", 1), "/" + "long" * 600]
        menu += [origin.url(path, host) for host in (2, 3) for path in ("/menu", "/x", "/" + "long" * 600)]
        return page(*menu, {"/menu1": "/deep", "/deep": "/last"}.get(hit.path, "/menu1"))

    origin = serve(reply, hosts=2)
    fast, plain = (
        run(
            "addon",
            [origin.url(), origin.url("/", 1)],
            {**ONE_AT_A_TIME, **settings, **with_speedups(on)},
            spider=spider,
            noisy=True,
        )
        for on in (True, False)
    )
    assert fast.paths == plain.paths and "/deep" in fast.paths
    assert Counter(fast.notes) == Counter(plain.notes) and fast.notes
    counts = [{key: value for key, value in each.stats.items() if key.startswith(COUNTED)} for each in (fast, plain)]
    assert counts[0] == counts[1] and counts[0]["dupefilter/filtered"] > 10 and counts[0]["offsite/filtered"] > 10
    assert ("rule_links (Noting must see every link)" in fast.log) == (settings is OWN_MIDDLEWARES)


class Counting(CrawlSpider, Walker):
    rules = (Rule(),)

    async def start(self):
        yield (first := scrapy.Request(self.urls[0]))
        self.first_id = first.id

    def closed(self, reason):
        self.notes.append(scrapy.Request("data:,").id - self.first_id)


@needs_2_20
def test_a_rule_builds_no_request_for_a_known_duplicate(serve, run):
    origin = serve(lambda hit: page(*(f"/{each}" for each in range(30))))
    report = run("addon", [origin.url()], with_speedups(True), spider=Counting)
    assert report.stats["dupefilter/filtered"] == 900 and report.notes[0] < 300


class Batch(Walker):
    def parse(self, response):
        yield from ({"number": number, "waits": number % 2} for number in range(12))


class Overlap:
    """A pipeline in which some items wait. Each item leaves with the number of items that were waiting."""

    waiting = 0

    async def process_item(self, item):
        if item["waits"]:
            self.waiting += 1
            await asyncio.sleep(0.05)
            item["overlap"] = self.waiting
            self.waiting -= 1
        return item


def test_items_that_wait_overlap_up_to_the_limit(serve, run):
    settings = {"ITEM_PIPELINES": {Overlap: 1}, "CONCURRENT_ITEMS": 4, **with_speedups(True)}
    items = run("addon", [serve(site(PAGES)).url()], settings, spider=Batch).items
    assert sorted(item["number"] for item in items) == list(range(12))
    assert max(item.get("overlap", 0) for item in items) == 4


class Files(Walker):
    def parse(self, response):
        yield {"file_urls": [response.urljoin(path) for path in ("/a.txt", "/moved?x.pdf", "/gone", "/a.txt")]}


def test_files_are_fetched_and_kept_alike(serve, run, tmp_path):
    pages = {"/a.txt": Reply(200, "a"), "/moved": redirect("/a.txt"), "/gone": Reply(404)}
    url, results = serve(site(pages)).url(), {True: [], False: []}
    for on in (True, True, False, False):
        settings = {
            "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
            "FILES_STORE": str(tmp_path / str(on)),
        }
        settings |= {"MEDIA_ALLOW_REDIRECTS": True, **with_speedups(on)}
        report = run("addon", [url], settings, spider=Files, counted=("response_received",), noisy=True)
        counts = {key: value for key, value in report.stats.items() if key.startswith(("file_", "downloader/"))}
        results[on].append((report.items, report.signals, counts))
    assert results[True] == results[False]
    assert [[file["status"] for file in items[0]["files"]] for items, *_ in results[True]] == [
        ["downloaded"] * 3,
        ["uptodate"] * 3,
    ]


class Varied(Walker):
    """Its links differ in all that the default spider middlewares look at."""

    keep_meta = ("depth",)

    def parse(self, response):
        request = response.request
        yield {**self.describe(response), "referer": request.headers.get("Referer"), "priority": request.priority}
        if response.url == self.urls[0]:
            metas = [{"depth_reset": True}, {"referrer_policy": "no-referrer"}, {"depth": 7}, {"retry_times": 0}]
            options = [{}, {}, {"priority": 3}, {"headers": {"referer": "own"}}, *({"meta": each} for each in metas)]
            yield from (response.follow(f"/{number}", **each) for number, each in enumerate(options))
            yield response.follow(self.urls[1] + "x")
            response.meta["depth"] = 4
            yield response.follow("/deeper")


def test_the_default_spider_middlewares_adjust_each_link_alike(serve, run):
    origin, settings = serve(lambda hit: page(), hosts=2), {"DEPTH_PRIORITY": 2, "REFERRER_POLICY": "same-origin"}
    fast, plain = (
        run("addon", [origin.url(), origin.url("/other", 1)], {**settings, **with_speedups(on)}, spider=Varied)
        for on in (True, False)
    )
    assert len(fast.paths) == 12 and [*map(fast.page, fast.paths)] == [*map(plain.page, plain.paths)]
    assert "internal meta keys" in fast.log


def crawl_on_a_changed_scrapy(settings, url):
    """Each change is in code that a speed-up would pass by."""
    download, process_output = ExecutionEngine._download, DepthMiddleware.process_spider_output_async

    @wraps(download)
    def counting(self, request, **options):
        self.crawler.stats.inc_value("changed/downloads")
        return download(self, request, **options)

    async def marking(self, response, result):
        async for output in process_output(self, response, result):
            yield {**output, "marked": True} if isinstance(output, dict) else output

    ExecutionEngine._download, DepthMiddleware.process_spider_output_async = counting, marking
    return crawl_all(settings, [(Walker, {"urls": [url]})])


def test_changed_scrapy_code_runs_and_the_log_names_what_is_off(serve, spawn):
    origin = serve(site(PAGES))
    child = spawn(crawl_on_a_changed_scrapy, settings_for("addon", with_speedups(True)), origin.url()).wait()
    (report,) = child.result
    assert report.paths == ["/", "/a", "/b"] and report.page("/a")["marked"]
    assert report.stats["changed/downloads"] == len(origin.hits)
    (line,) = [line for line in child.log.splitlines() if OFF in line]
    assert "engine_step (not tested with this ExecutionEngine._" in line
    assert "spider_output (not tested with this DepthMiddleware)" in line and "signals" not in line


class Peeking(Walker):
    def parse(self, response):
        self.notes.append(scrapy.http.response.text.urljoin is urljoin)


def crawl_and_peek(settings, urls):
    reports = crawl_all(settings, [(Peeking, {"urls": [url]}) for url in urls])
    return [report.notes for report in reports], scrapy.http.response.text.urljoin is urljoin


def test_the_link_caches_leave_the_process_with_its_last_crawl(serve, spawn):
    origin = serve(site({"/slow": page(delay=0.3)}))
    child = spawn(crawl_and_peek, settings_for("addon", with_speedups(True)), [origin.url(), origin.url("/slow")])
    assert child.wait().result == ([[False], [False]], True)
    assert "link_extractor (" not in child.log and (OFF in child.log) == BEFORE_2_20


def test_a_missing_seam_is_named(monkeypatch):
    check_seams()
    monkeypatch.delattr(Scraper, "_scrape")
    with pytest.raises(ConfigError, match=r"cannot run on Scrapy .* lacks scrapy.core.scraper:Scraper._scrape"):
        check_seams()


class Collecting(Walker):
    def describe(self, response):
        self.notes.append(gc.get_threshold())
        return super().describe(response)


def thresholds_around_two_crawls(settings, url, own):
    if own:
        gc.set_threshold(*own)
    before = gc.get_threshold()
    reports = crawl_all(settings, [(Collecting, {"urls": [url]})] * 2)
    return before, {report.notes[0] for report in reports}, gc.get_threshold(), gc.get_freeze_count()


@pytest.mark.parametrize("own", [None, (900, 10, 10)])
def test_the_collector_is_tuned_only_during_crawls_and_unless_the_program_does_it(serve, spawn, own):
    url, settings = serve(site({})).url(), settings_for("addon", with_speedups(True))
    before, during, after, frozen = spawn(thresholds_around_two_crawls, settings, url, own).wait().result
    assert after == before and (during == {before}) == bool(own) and frozen < 5000


class Returning(Walker):
    async def start(self):
        getsource = inspect.getsource
        inspect.getsource = lambda target: self.notes.append(target.__name__) or getsource(target)
        yield scrapy.Request(self.urls[0] + "0", self.next_page)

    def next_page(self, response):
        if (number := int(path_of(response.url)[1:])) < 9:
            yield response.follow(str(number + 1), self.next_page)
        return "ignored"


def test_a_callbacks_source_is_parsed_once_and_still_warned_of(serve, run):
    report = run("addon", [serve(site({})).url()], with_speedups(True), spider=Returning)
    assert report.notes == ["next_page"] and '"Returning.next_page" method is a generator' in report.log
