"""DeltaFetch in real crawls."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import pytest
from scrapy.exceptions import DropItem

from foxmw.middleware.deltafetch.stores.sqlite import FILE_NAME
from tests.support.crawl import QUIET, needs_2_20
from tests.support.origin import Reply, page, redirect, site, wait_until

DELTA = "middleware: {deltafetch: {enabled: true}, retry: {max_retries: 0}}"
SHOP = Path(__file__).with_name("shop_spider.py")


class PickyPipeline:
    def process_item(self, item):
        if item["url"].endswith("/dropped"):
            raise DropItem("not wanted")
        if item["url"].endswith("/unsaved"):
            raise RuntimeError("the database is down")
        return item


def feed(name):
    return {"FEEDS": {name: {"format": "jsonlines", "mode": "append"}}}


def hits(origin):
    """The paths asked for since the last call."""
    paths = sorted(hit.path for hit in origin.seen())
    origin.hits.clear()
    return paths


def test_a_page_is_skipped_only_if_its_callback_and_pipelines_succeeded(serve, crawl, route):
    pages = {
        "/": page("/ok", "/dropped", "/unsaved", "/raised", "/failed", "/old", "/refresh"),
        "/failed": [Reply(500), page()],
        "/old": redirect("/new"),
        "/refresh": page(text='<meta http-equiv="refresh" content="0; url=/fresh">'),
    }
    origin, settings = serve(site(pages)), {"ITEM_PIPELINES": {f"{__name__}.PickyPipeline": 1}}
    crawl([origin.url()], DELTA, settings, raise_on=["/raised"], route=route)
    assert {"/new", "/fresh"} < set(hits(origin))
    second = crawl([origin.url()], DELTA, route=route)
    assert hits(origin) == ["/", "/failed", "/raised", "/unsaved"] and second.errors == []


@needs_2_20
def test_a_feed_that_was_not_stored_leaves_no_marks(serve, crawl, tmp_path):
    origin = serve(site({"/": page("/1")}))
    (tmp_path / "out.jsonl").touch()
    crawl([origin.url()], DELTA, {"FEEDS": {"out.jsonl": {"format": "jsonlines", "mode": "create"}}})
    assert crawl([origin.url()], DELTA).paths == ["/", "/1"]


def test_the_listings_of_a_crawl_spider_are_read_to_the_end_and_its_items_skipped(serve, crawl):
    pages = {"/": page("/list1"), "/list1": page("/item1", "/list2")}
    origin = serve(site(pages))
    first = crawl([origin.url()], DELTA, spider=SHOP)
    assert first.paths == ["/item1", "/list1", "/list2"] and "reads listings" in first.log
    pages["/list2"] = page("/item2")
    assert crawl([origin.url()], DELTA, spider=SHOP).paths == ["/item2", "/list1", "/list2"]


def test_the_run_that_first_sees_a_listing_reads_the_ones_that_it_had_skipped(serve, crawl):
    pages = {"/": page("/list1"), "/list1": page()}
    origin = serve(site(pages))
    crawl([origin.url()], DELTA, spider=SHOP)
    pages |= {"/": page("/list1", "/list2"), "/list1": page("/item1"), "/list2": page("/item2", delay=0.3)}
    assert crawl([origin.url()], DELTA, spider=SHOP).paths == ["/item1", "/item2", "/list1", "/list2"]


def test_a_page_that_its_callback_sent_back_is_not_scraped(serve, crawl):
    origin = serve(site({"/": page("/item1"), "/item1": [page(text="Not yet"), Reply(404), page()]}))
    yaml = "middleware: {deltafetch: {pages: all}, retry: {base_delay: 1ms}}"
    assert [crawl([origin.url()], yaml, spider=SHOP).paths for _ in range(2)] == [["/item1"], ["/item1"]]


def test_marks_and_redirects_span_a_paused_job(serve, crawl):
    olds = [f"/old{n}" for n in range(20)]
    origin = serve(site({"/": page(*olds), **{old: redirect(old.replace("old", "new")) for old in olds}}))
    job = {"JOBDIR": "job", "REDIRECT_PRIORITY_ADJUST": 0, "CONCURRENT_REQUESTS": 4}
    paused = crawl([origin.url()], DELTA, {**job, "CLOSESPIDER_ITEMCOUNT": 3})
    resumed = crawl([origin.url()], DELTA, job)
    assert 1 < len(paused.paths) < 21 and len({*paused.paths, *resumed.paths}) == 21
    hits(origin)
    crawl([origin.url()], DELTA)
    assert hits(origin) == ["/"]


PRODUCTS = """
import time
import scrapy

class Products(scrapy.spiders.SitemapSpider):
    name, sitemap_urls = "products", [%r]

    async def parse(self, response):
        yield {"url": response.url, "price": response.css("::attr(content)").get(), "scraped_at": time.time()}
"""


@needs_2_20
def test_the_nightly_recipe_in_a_new_project(serve, tmp_path):
    def scrapy(*arguments, cwd=tmp_path / "shop"):
        env = {**os.environ, "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""}
        command = [sys.executable, "-m", "scrapy", *arguments]
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=90).stderr

    def sitemap(_):
        entries = (f"<url><loc>{origin.url(path)}</loc><lastmod>{day}</lastmod></url>" for path, day in days.items())
        return Reply(200, f"<?xml version='1.0'?><urlset>{''.join(entries)}</urlset>")

    def product(hit):
        return page(text=f"<meta content={prices[hit.path]}><aside>Most read at {time.time()}</aside>")

    prices = dict.fromkeys(["/still", "/sidebar", "/price"], 10)
    days, project = dict.fromkeys(prices, "2001-01-01"), tmp_path / "shop"
    origin = serve(site({"/sitemap.xml": sitemap, **dict.fromkeys(prices, product)}))
    scrapy("startproject", "shop", cwd=tmp_path)
    (project / "shop/spiders/products.py").write_text(PRODUCTS % origin.url("/sitemap.xml"))
    (project / "foxmw.yaml").write_text("middleware: {deltafetch: {strategy: skip_unchanged}}")
    with (project / "shop/settings.py").open("a") as settings:
        added = {**QUIET, "ADDONS": {"foxmw.Addon": 100}, "DOWNLOAD_DELAY": 0}
        settings.writelines(f"{name} = {value!r}\n" for name, value in added.items())

    scrapy("crawl", "products", "-o", "items.jsonl")
    prices["/price"] = 12
    days |= dict.fromkeys(["/sidebar", "/price"], "2001-01-02")
    log = scrapy("crawl", "products", "-o", "items.jsonl")
    assert "stores no items and marks no page" in log and len((project / "items.jsonl").read_text().splitlines()) == 3
    hits(origin)
    scrapy("crawl", "products", "-o", "changes/%(time)s.jsonl", "-s", "JOBDIR=job")
    (changes,) = project.glob("changes/*.jsonl")
    assert [json.loads(line)["price"] for line in changes.read_text().splitlines()] == ["12"]
    assert hits(origin) == ["/price", "/sidebar", "/sitemap.xml"]


def test_it_takes_the_place_of_scrapy_deltafetch(serve, crawl, tmp_path):
    origin = serve(site({"/": page("/1")}))
    settings = {
        "SPIDER_MIDDLEWARES": {"scrapy_deltafetch.DeltaFetch": 100},
        "DELTAFETCH_ENABLED": True,
        "DELTAFETCH_DIR": "seen",
    }
    runs = [crawl([origin.url()], "", settings, args=args) for args in ([], [], ["-a", "deltafetch_reset=1"])]
    assert [run.paths for run in runs] == [["/", "/1"], ["/"], ["/", "/1"]]
    assert (tmp_path / ".scrapy/seen" / FILE_NAME).exists()


def test_a_damaged_file_stops_the_start(serve, crawl, tmp_path):
    origin, file = serve(site({})), tmp_path / ".foxmw" / FILE_NAME
    file.parent.mkdir()
    file.write_text("damaged")
    result = crawl([origin.url()], DELTA)
    assert result.code != 0 and str(file) in result.log
    assert origin.hits == [] and file.read_text() == "damaged"


def test_a_redis_that_dies_in_a_crawl_loses_no_page(serve, crawl, redis):
    def dying(_):
        redis.stop()
        return page("/1", "/2")

    origin = serve(site({"/": [page("/1"), dying]}))
    yaml = f"middleware: {{deltafetch: {{store: redis}}}}\nredis: {{url: '{redis.url}'}}"
    crawl([origin.url()], yaml)
    second = crawl([origin.url()], yaml)
    assert second.paths == ["/", "/1", "/2"] and "No page is lost" in second.log


@pytest.mark.parametrize("seed", range(2))
def test_no_kill_loses_an_item(serve, launch, tmp_path, seed):
    """Five kills a seed. The site grows before each, so that old marks are in play too."""
    random, paths, kills = Random(seed), [], 0
    origin = serve(lambda hit: page(*paths) if hit.path == "/" else page())
    while kills < 5:
        new = [f"/{len(paths) + n}" for n in range(40)]
        paths += new
        # Half of the moments come after the last page, while the feed is stored and the marks are made final.
        after, delay = random.choice([random.randint(1, len(new)), 1 + len(new)]), random.uniform(0, 0.02)
        doomed = launch([origin.url()], DELTA, feed(f"{len(paths)}-killed.jsonl"))
        wait_until(lambda after=after: len(origin.hits) >= after, 90)
        time.sleep(delay)
        doomed.process.kill()
        kills += doomed.process.wait() == -signal.SIGKILL
        assert launch([origin.url()], DELTA, feed(f"{len(paths)}-rerun.jsonl")).wait().code == 0
        # A kill may leave half a line.
        lines = [line for file in tmp_path.glob("*.jsonl") for line in file.read_text().split("\n")[:-1]]
        assert {json.loads(line)["url"] for line in lines} == {origin.url(path) for path in paths}
        assert set(hits(origin)) == {"/", *new}
