"""Scrapy's HTTP cache."""

import asyncio
import gzip

import pytest

from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, page, redirect, site

CACHE = {"HTTPCACHE_ENABLED": True}
REPLAY = {**CACHE, "HTTPCACHE_IGNORE_MISSING": True}
RFC = {**CACHE, "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy"}
GZIP = [("Content-Encoding", "gzip")]


def bodies(report):
    return sorted((item["path"], item.get("body", item.get("error"))) for item in report.items)


def shop():
    return site(
        {
            "/": page("/packed", "/old", "/refresh", "/flaky", "/gone", headers=[("Set-Cookie", "sid=1")]),
            "/packed": Reply(body=gzip.compress(page("/inner").body.encode()), headers=GZIP),
            "/old": redirect("/new", 301),
            "/refresh": Reply(body='<html><meta http-equiv="refresh" content="0;url=/fresh"></html>'),
            "/gone": Reply(404),
        }
    )


@pytest.mark.parametrize(
    ("writer", "reader", "storage"),
    [("addon", "stock", "Filesystem"), ("stock", "addon", "Filesystem"), ("middleware", "middleware", "Dbm")],
)
def test_a_cache_replays_a_crawl_offline_whoever_wrote_it(serve, run, writer, reader, storage):
    origin = serve(shop(), robots="User-agent: *\nDisallow: /inner")
    common = {"HTTPCACHE_STORAGE": f"scrapy.extensions.httpcache.{storage}CacheStorage", "ROBOTSTXT_OBEY": True}
    first = run(writer, [origin.url()], CACHE | common)
    origin.hits.clear()
    # A cached response costs no token, or this would take minutes.
    second = run(reader, [origin.url()], REPLAY | common | {"DOWNLOAD_DELAY": 100})
    assert origin.hits == []
    assert first.paths == second.paths == ["/", "/flaky", "/fresh", "/new", "/packed"]
    assert first.page("/packed")["body"] == second.page("/packed")["body"] == page("/inner").body
    assert second.errors.keys() == {"/gone", "/inner"}
    assert second.stats["httpcache/hit"] == first.stats["httpcache/store"] == 9


def test_a_failure_that_is_retried_is_not_stored(serve, run):
    origin = serve(site({"/": [Reply(503), Reply(body="real")], "/down": Reply(500)}))
    urls = [origin.url(), origin.url("/down")]
    assert bodies(run("addon", urls, CACHE)) == [("/", "real"), ("/down", "HttpError")]
    assert bodies(run("addon", urls, REPLAY)) == [("/", "real"), ("/down", "IgnoreRequest")]


def test_a_redirect_to_itself_is_not_stored(serve, run):
    check = [redirect("/", headers=[("Set-Cookie", "ok=1")]), Reply(body="real")]
    assert bodies(run("addon", [serve(site({"/": check})).url()], CACHE)) == [("/", "real")]


def test_the_rfc_policy_revalidates_and_falls_back(serve, run, side):
    def tagged(hit):
        headers = [("ETag", '"v1"'), ("Cache-Control", "max-age=0")]
        if hit.headers.get("if-none-match") == '"v1"':
            return Reply(304, b"", headers)
        return Reply(200, gzip.compress(b"tagged"), headers + GZIP)

    stale = Reply(body="stale", headers=[("ETag", '"s"'), ("Cache-Control", "max-age=0")])
    pages = {
        "/tagged": tagged,
        "/fresh": Reply(body="fresh", headers=[("Cache-Control", "max-age=3600")]),
        "/private": Reply(body="private", headers=[("Cache-Control", "no-store")]),
        "/cut": [stale, Reply(drop=True)],
        "/down": [stale, Reply(500)],
    }
    origin = serve(site(pages))
    urls = [origin.url(path) for path in pages]
    first, second = run(side, urls, RFC), run(side, urls, RFC)
    assert bodies(first) == bodies(second)
    statuses = {path: [hit.status for hit in origin.seen(path)] for path in ("/tagged", "/fresh", "/private", "/down")}
    assert statuses == {"/tagged": [200, 304], "/fresh": [200], "/private": [200, 200], "/down": [200, 500]}
    assert (second.stats["httpcache/revalidate"], second.stats["httpcache/errorrecovery"]) == (2, 1)


class Breather:
    async def process_response(self, request, response):
        await asyncio.sleep(0.02)
        return response


@needs_2_20
@pytest.mark.parametrize("listed", [{}, {Breather: 800}], ids=["alone", "async"])
def test_equal_requests_in_flight_share_one_download(serve, run, side, listed):
    origin = serve(site({"/": page(delay=0.5)}))
    report = run(side, [{"url": origin.url(), "dont_filter": True}] * 4, CACHE | {"DOWNLOADER_MIDDLEWARES": listed})
    assert (len(report.paths), len(origin.hits)) == (4, 1)
