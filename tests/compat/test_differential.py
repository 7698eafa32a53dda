"""Random sites under stock Scrapy and under foxmw. SEEDS in the environment sets how many."""

import os
from collections import Counter

import pytest

from tests.compat.random_site import RandomSite
from tests.compat.runner import QUICK_RETRIES

# Listening to the first two keeps foxmw from dropping links early, so each route runs once with them and once without.
SCHEDULING = ["request_scheduled", "request_dropped"]
SIGNALS = [
    *("request_reached_downloader", "request_left_downloader", "headers_received", "response_downloaded"),
    *("response_received", "robots_parsed", "item_scraped", "spider_error", "spider_opened", "spider_closed"),
]
# Times, sizes of log and memory, and bytes sent, which include the Referer.
VOLATILE = ("start_time", "finish_time", "elapsed_", "memusage/", "log_count/", "request_backout_", "foxmw/")
VOLATILE += ("responses_per_", "items_per_", "downloader/request_bytes")


def outcome(report, site):
    """Whichever spelling of a page came first, it counts as the same."""
    items = Counter((item["path"].split("/")[2], item.get("error") or item["body"]) for item in report.items)
    stats = {
        key.replace("foxmw.errors.RobotsDisallowed", "scrapy.exceptions.IgnoreRequest"): value
        for key, value in report.stats.items()
        if not key.startswith(VOLATILE)
    }
    if not site.depth_limit:
        del stats["request_depth_max"]  # It depends on the order.
    hits = Counter((hit.host, *hit.path.split("/")[2:3], hit.status) for hit in site.origin.hits)
    site.origin.hits.clear()
    site.visits.clear()
    return items, hits, stats


def as_in_scrapy(items):
    return Counter(
        {(page, "IgnoreRequest" if end == "RobotsDisallowed" else end): n for (page, end), n in items.items()}
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "5"))))
def test_a_random_site_gives_scrapys_items_requests_stats_and_signals(serve, run, seed):
    site = RandomSite(seed)
    site.serve(serve)
    settings = {"ROBOTSTXT_OBEY": True, "DEPTH_LIMIT": site.depth_limit, "RETRY_TIMES": 2}
    settings["DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS"] = True
    # Before it lets a broken page go, the breaker asks again for one that worked. test_hostile.py has it on.
    settings["FOXMW"] = {"middleware": {**QUICK_RETRIES["middleware"], "circuit_breaker": {"enabled": False}}}

    def crawl(route, counted):
        return run(route, [site.start], settings, counted=counted, allowed_domains=site.allowed_domains)

    stock = crawl("stock", SIGNALS + SCHEDULING)
    stock_items, stock_hits, stock_stats = outcome(stock, site)
    assert len(stock_items) > 3
    for turn, route in enumerate(["addon", "middleware"], seed):
        counted = SIGNALS + SCHEDULING * (turn % 2)
        ours = crawl(route, counted)
        items, hits, stats = outcome(ours, site)
        assert as_in_scrapy(items) == stock_items
        assert hits == stock_hits
        assert stats == stock_stats
        assert {name: ours.signals[name] for name in counted} == {name: stock.signals[name] for name in counted}
