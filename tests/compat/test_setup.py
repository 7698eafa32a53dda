"""The ways in which projects list foxmw and start crawls."""

import json

import pytest
from scrapy.crawler import CrawlerProcess

from foxmw.builder import ORDER
from tests.compat.runner import Report, settings_for
from tests.compat.spiders import Walker
from tests.support.origin import Reply, page, redirect, site

CHAIN = "foxmw.ChainMiddleware"
SINGLES = [f"foxmw.middleware.{layer.__name__}" for layer in ORDER if layer.section not in ("metrics", "ratelimit")]
NO_DELAY = {"middleware": {"retry": {"base_delay": 0}, "autothrottle": {"initial_delay": 0, "min_delay": 0}}}
SETUPS = {
    "both routes": {"ADDONS": {"foxmw.Addon": 100}, "DOWNLOADER_MIDDLEWARES": {CHAIN: 540}},
    "first": {"DOWNLOADER_MIDDLEWARES": {CHAIN: 1}},
    "last": {"DOWNLOADER_MIDDLEWARES": {CHAIN: 990}},
    "as JSON": {"DOWNLOADER_MIDDLEWARES": json.dumps({CHAIN: 540})},
    "layer by layer": {"DOWNLOADER_MIDDLEWARES": {path: n for n, path in enumerate(SINGLES, 520)}, "FOXMW": NO_DELAY},
    "a layer beside the chain": {"DOWNLOADER_MIDDLEWARES": {CHAIN: 540, "foxmw.middleware.Retry": 800}},
}


@pytest.fixture
def origin(serve):
    pages = {"/": page("/", "/old", "/no"), "/old": redirect("/new", headers=[("Set-Cookie", "sid=1")])}
    return serve(site({**pages, "/new": [Reply(403), page()]}), robots="User-agent: *\nDisallow: /no")


def check(report, origin):
    assert (report.paths, report.errors) == (["/", "/new"], {"/no": "RobotsDisallowed"})
    assert [(hit.status, hit.headers.get("cookie")) for hit in origin.seen("/new")] == [(403, "sid=1"), (200, "sid=1")]


@pytest.mark.parametrize("setup", SETUPS)
def test_the_chain_works_however_it_is_listed(origin, run, setup):
    check(run("stock", [origin.url()], {"ROBOTSTXT_OBEY": True, **SETUPS[setup]}), origin)


class OwnList(Walker):
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {"scrapy.downloadermiddlewares.stats.DownloaderStats": None}}


def test_the_addon_survives_a_spiders_own_list(origin, run):
    check(run("addon", [origin.url()], {"ROBOTSTXT_OBEY": True}, spider=OwnList), origin)


def crawl_with_deferreds(settings, urls, spider=Walker):
    process = CrawlerProcess(settings)
    crawler = process.create_crawler(spider)
    report = Report(crawler)
    process.crawl(crawler, urls=urls)
    process.start()
    return report


@pytest.mark.parametrize("route", ["addon", "middleware"])
def test_the_deferred_based_process_works(origin, spawn, route):
    child = spawn(crawl_with_deferreds, settings_for(route, {"ROBOTSTXT_OBEY": True}), [origin.url()]).wait()
    assert "Traceback" not in child.log
    check(child.result, origin)


class Patient(Walker):
    custom_settings = {"FOXMW": {"middleware": {"retry": {"base_delay": "1ms"}}}}


@pytest.mark.parametrize("route", ["addon", "middleware"])
def test_a_scripts_config_and_its_spiders_are_merged(serve, run, route):
    origin = serve(lambda hit: Reply(500))
    report = run(route, [origin.url()], {"FOXMW": {"middleware": {"retry": {"max_retries": 5}}}}, spider=Patient)
    assert len(origin.hits) == 6 and "backing off from 1ms" in report.log


def test_they_are_merged_in_a_deferred_based_process_too(serve, spawn):
    origin, config = serve(lambda hit: Reply(500)), {"FOXMW": {"middleware": {"retry": {"max_retries": 5}}}}
    spawn(crawl_with_deferreds, settings_for("middleware", config), [origin.url()], Patient).wait()
    assert len(origin.hits) == 6
