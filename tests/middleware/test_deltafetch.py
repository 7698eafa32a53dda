import asyncio
import gc
import logging
import shutil
import weakref
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import attrs
import pytest
from redis import Redis
from scrapy import Field, Item, Request, Selector, Spider
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from foxmw import Chain, Client
from foxmw.builder import load_config
from foxmw.context import Shared, Visit
from foxmw.driver import Driver
from foxmw.errors import AlreadyScraped
from foxmw.events import Events
from foxmw.meta import REVISIT
from foxmw.middleware import DeltaFetch, Redirect, Retry
from foxmw.middleware.deltafetch import listings
from foxmw.middleware.deltafetch.changes import item_digest
from foxmw.middleware.deltafetch.keys import callback_name
from foxmw.middleware.deltafetch.state import count_marks, forget_marks
from foxmw.middleware.deltafetch.stores.sqlite import FILE_NAME
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.crawl import needs_2_20
from tests.support.origin import wait_until
from tests.support.paths import FIXTURES
from tests.support.virtual import fetch_all

SITE = "http://shop.test"
LEAF, LINKS, LISTING, EMPTY = {"items": 1}, {"requests": 2}, {"items": 1, "requests": 2}, {}
UNCHANGED = {"strategy": "skip_unchanged"}


def detail(response): ...


def other(response): ...


def link(path, **fields):
    return Request(SITE + path, **{"parent_id": 1, **fields})


def moved(path, status=302):
    return reply(status, headers={"Location": path})


def tagged(etag, body="<p>Same</p>"):
    """Answers 304 to a request with this ETag."""
    return lambda request: (
        reply(304, "") if request.headers.get("If-None-Match") == etag.encode() else reply(200, body, {"ETag": etag})
    )


class Runs:
    """Drives the layer as a crawl does. Each call is a run, and gives the paths whose callback ran.

    `gives` has the fields of a page's visit, or a list of its items; those that go on are in `items`.
    """

    def __init__(self, state_dir):
        self.config, self.clock = load_config({"state_dir": str(state_dir)}), FakeClock()

    def __call__(self, requests, site=None, gives=None, *, commit=True, **options):
        self.fetcher, self.responses, self.items, self.stats = ScriptedFetcher(site), [], [], Counter()
        requests = [link(each) if isinstance(each, str) else each.copy() for each in requests]
        # Virtual time does not wait for a socket.
        run = asyncio.run if options.get("store") == "redis" else self.clock.run
        run(self._run(requests, gives or {}, commit, **options))
        return [response.url.removeprefix(SITE) for response in self.responses]

    async def _run(self, requests, gives, commit, name="s", settings=None, scheduled=True, fingerprint=None, **options):
        spider, inner = options.pop("spider", Spider(name)), options.pop("inner", ())
        driver = Driver(
            self.config,
            settings=Settings(settings),
            name=name,
            send=None,
            events=Events(),
            in_crawl=True,
            clock=self.clock,
        )
        driver.context.fingerprint = fingerprint
        driver.context.spider, stats = spider, SimpleNamespace(inc_value=lambda key: self.stats.update([key]))
        spider.crawler = SimpleNamespace(engine=SimpleNamespace(crawl=requests.append), stats=stats)
        layer = DeltaFetch(**options)
        driver.add(Chain(layer, *inner, Redirect(), Retry(1)))
        fetch = driver.chain.wrap(driver.gate.wrap(self.fetcher))
        requests += getattr(spider, "listed", list)()
        for result in requests:
            try:
                while isinstance(result, Request):
                    job = driver.job(result, scheduled=scheduled)
                    job.start_edits()
                    result = await driver.attempt(job, fetch)
            except AlreadyScraped:
                continue
            self.responses.append(result)
            given = gives.get(result.url.removeprefix(SITE), LEAF)
            if isinstance(given, list):
                self.items += [item for item in given if layer.keeps_item(result.request, item)]
                given = {"items": len(given)}
            layer.visited(Visit(result.request, **given))
            await asyncio.sleep(2 * (options.get("checkpoint") or 0))
        await driver.close(commit=commit)


@pytest.fixture
def run(tmp_path):
    return Runs(tmp_path)


def starts(*paths, **fields):
    return [Request(SITE + path, meta={"_foxmw_source": "user", **fields}) for path in paths]


@pytest.mark.parametrize(("pages", "again"), [("leaves", ["/links", "/empty", "/failed"]), ("all", ["/failed"])])
def test_which_pages_are_skipped(run, pages, again):
    gives = {"/leaf": LEAF, "/links": LINKS, "/empty": EMPTY, "/failed": {**LEAF, "failed": True}}
    assert run(gives, None, gives, pages=pages) == list(gives)
    assert run(gives, None, gives, pages=pages) == again


@pytest.mark.parametrize(("checkpoint", "again"), [(None, ["/1"]), (1, [])])
def test_without_a_commit_only_a_checkpoint_keeps_marks(run, checkpoint, again):
    run(["/1"], commit=False, checkpoint=checkpoint)
    assert run(["/1"]) == again


def test_a_run_does_not_skip_by_its_own_pending_marks(run):
    run(["/other"])
    assert run(["/1", "/1"]) == ["/1", "/1"]


def test_marks_belong_to_one_spider_and_one_callback(run):
    run([link("/1", callback=detail)])
    assert run([link("/1", callback=detail)], name="another") == ["/1"]
    assert run([link("/1", callback=other)]) == ["/1"]
    assert run([link("/1", callback=other), link("/1", callback=partial(detail))]) == []


@pytest.mark.parametrize("order", list(permutations(["/page1", "/last"])))
@pytest.mark.parametrize("ending", [{}, {"checkpoint": 1, "commit": False}])
def test_no_page_of_a_listing_callback_is_skipped(run, order, ending, caplog):
    caplog.set_level(logging.INFO)
    item = link("/item", callback=detail)
    run([*order, item], None, {"/page1": LISTING}, **ending)
    caplog.clear()
    assert run(["/last", "/page1", item]) == ["/last", "/page1"]
    assert caplog.text.count("parse reads listings") == 1


def test_a_listing_found_in_a_later_run_counts_at_once_and_even_if_that_run_fails(run):
    run(["/last"])
    assert run(["/new", "/last"], None, {"/new": LISTING}, commit=False) == ["/new", "/last"]
    assert run(["/last"]) == ["/last"]
    assert run(["/last"], pages="all") == []


async def flag_walls(job, fetch):
    response = await fetch(job)
    response.flags += ["blocked:weak"] * (b"Please wait" in response.body)
    return response


def test_a_page_that_is_flagged_as_a_block_gets_no_mark(run):
    assert run(["/1", "/2"], {"/1": reply(body="Please wait")}, inner=[flag_walls]) == ["/1", "/2"]
    assert run(["/1", "/2"]) == ["/1"]


@pytest.mark.parametrize("strategy", ["skip_seen", "skip_unchanged"])
def test_a_late_listing_brings_back_its_skipped_pages_and_counts_the_rest(run, strategy, monkeypatch, caplog):
    monkeypatch.setattr(listings, "KEPT_PER_CALLBACK", 2)
    old = ["/a", "/b", "/c", link("/item", callback=detail)]
    run(old, strategy=strategy)
    assert run([*old, "/new"], None, {"/new": LISTING}, strategy=strategy) == ["/new", "/a", "/b"]
    assert "skipped 1 pages of parse" in caplog.text


def test_the_rules_of_a_crawl_spider_are_told_apart_by_what_they_do():
    def names(*rules):
        spider = type("Shop", (CrawlSpider,), {"name": "shop", "rules": rules, "item": detail})()
        return [callback_name(link("/", callback=spider._callback, meta={"rule": n})) for n in range(len(rules))]

    rules = Rule(callback="item"), Rule(callback="item", follow=True), Rule()
    assert len(set(names(*rules))) == 3
    assert names(*reversed(rules)) == names(*rules)[::-1]


def test_start_requests_and_their_redirects_are_skipped_only_on_request(run):
    site = {"/old": moved("/new", 301)}
    run(starts("/1", "/old"), site)
    assert run(starts("/1", "/old"), site) == ["/1", "/new"]
    assert run(starts("/1", "/old", foxmw={"deltafetch": True}), site) == []
    assert run(starts("/1", "/old", deltafetch=True), site) == []


@pytest.mark.parametrize(
    "meta",
    [
        {"foxmw": {"deltafetch": False}},
        {"deltafetch_enabled": False},
        {"foxmw": {"skip": ["deltafetch"]}},
        {REVISIT: 1},
    ],
)
def test_a_request_can_be_exempt(run, meta):
    run(["/1"])
    assert run([link("/1", meta=meta)]) == ["/1"]


def test_unscheduled_downloads_and_revisits_are_neither_skipped_nor_marked(run):
    run(["/1", link("/revisit", meta={REVISIT: True})])
    assert run(["/1", "/image"], scheduled=False) == ["/1", "/image"]
    assert run(["/image", "/revisit"]) == ["/image", "/revisit"]


def test_a_response_whose_retries_ran_out_is_not_marked(run):
    assert run(["/1"], {"/1": reply(500)}) == run(["/1"]) == ["/1"]


@pytest.mark.parametrize("meta", [{"foxmw": {"deltafetch_key": "sku-1"}}, {"deltafetch_key": b"sku-1"}])
def test_a_key_stands_for_the_url(run, meta):
    run([link("/a", meta=meta)])
    assert run([link("/b", meta=meta), link("/a", meta={"deltafetch_key": 2})]) == ["/a"]


def test_pages_are_the_same_as_for_dedup(run, tmp_path):
    dedup = {"dedup": {"ignore_params": ["utm"]}}
    run.config = load_config({"state_dir": str(tmp_path), "domains": {"shop.test": dedup}})
    run(["/?a=1&b=2&utm=x", link("/form", method="POST", body="1")])
    posts = [link("/form", method="POST", body=body) for body in "12"]
    assert run(["/?b=2&a=1&utm=y#top", *posts, "/?a=2"]) == ["/form", "/?a=2"]


def test_the_projects_fingerprinter_is_respected(run):
    fingerprint = lambda request: request.url.lower().encode()  # noqa: E731
    run(["/a"], fingerprint=fingerprint)
    assert run(["/A", "/b"], fingerprint=fingerprint) == ["/b"]


def test_skip_recent_counts_from_the_scrape_and_not_from_a_skip(run):
    outcomes = []
    for _ in range(4):
        outcomes.append(run(["/1"], strategy="skip_recent", ttl=100))
        run.clock.advance(60)
    assert outcomes == [["/1"], [], ["/1"], []]


def test_a_leaf_that_gains_links_is_a_leaf_no_more(run):
    run(["/1"])
    run(["/1"], None, {"/1": LINKS}, strategy="skip_recent", ttl=0)
    assert run(["/1"]) == ["/1"]


def test_a_redirected_page_is_skipped_at_its_first_and_last_url(run):
    site = {"/old": moved("/via"), "/via": [reply(503), moved("/new")]}
    assert run(["/old"], site) == ["/new"]
    assert run(["/old", "/new"], site) == [] and run.fetcher.requests == []


@pytest.mark.parametrize("status", [301, 303])
def test_forms_that_share_a_target_are_separate_pages(run, status):
    site, forms = {"/form": moved("/result", status)}, [link("/form", method="POST", body=b) for b in "12"]
    run(forms[:1], site)
    assert run(forms, site) == ["/result"]
    assert [request.body for request in run.fetcher.requests] == [b"2", b""]


@pytest.mark.parametrize(("statuses", "again"), [((301, 308), []), ((302, 301), ["/new"]), ((301, 307), ["/new"])])
def test_only_a_permanent_redirect_makes_a_new_url_an_old_page(run, statuses, again):
    run(["/new"])
    assert run(["/alias"], {"/alias": moved("/via", statuses[0]), "/via": moved("/new", statuses[1])}) == again


def test_copied_meta_does_not_mark_the_page_that_it_came_from(run):
    site = {"/old": moved("/new")}
    run(["/old"], site, {"/new": {"failed": True}})
    run([link("/child", meta=run.responses[0].meta)])
    assert run(["/old", "/child"], site) == ["/new"]


@pytest.mark.parametrize("padding", [0, 100_000], ids=["small", "big"])
def test_a_client_compares_the_visible_text(tmp_path, padding):
    prices = enumerate([10, 10, 12, 12, 10])
    site = {"/": [reply(200, f"<script>{nonce}{' ' * padding}</script><p>{price}</p>") for nonce, price in prices]}
    outcomes = fetch_all(client_config(tmp_path, **UNCHANGED), ScriptedFetcher(site), [SITE + "/"] * 5)
    assert kinds(outcomes) == [200, "already_scraped", 200, "already_scraped", 200]


def night(run, number, items, request="/1", **options):
    """The items that go on from a page whose bytes differ each night."""
    run([request], {"/1": reply(200, f"<p>Night {number}</p>")}, {"/1": items}, **UNCHANGED, **options)
    return run.items


def test_only_items_that_differ_from_the_last_ones_go_on(run):
    prices = [10, 10, 12, 12, 10]
    given = [night(run, n, [{"price": price, "scraped_at": n}]) for n, price in enumerate(prices)]
    assert [len(items) for items in given] == [1, 0, 1, 0, 1]
    assert night(run, 5, [{"price": 10}]) == [] and run.stats == {"foxmw/unchanged_items": 1}


@pytest.mark.parametrize("listing", ["/1", *starts("/1")], ids=["link", "start"])
def test_a_listing_is_always_read_and_gives_only_its_new_items(run, listing):
    a, b, c = ({"sku": name} for name in "abc")
    nights = [(0, [a, b]), (1, [b, c, a]), (1, [b, c, a]), (2, [c]), (3, [a, c])]
    outcomes = [(night(run, *each, listing), len(run.responses)) for each in nights]
    assert outcomes == [(items, 1) for items in ([a, b], [c], [], [], [a])]


@pytest.mark.parametrize("where", ["cb_kwargs", "meta"])
@pytest.mark.parametrize("page", [tagged("a"), reply(200, "<p>Same</p>")], ids=["304", "same bytes"])
def test_an_unchanged_page_is_read_again_if_the_data_passed_to_its_callback_changed(run, where, page):
    def given(number, price):
        request = link("/old", **{where: {"item": {"price": price, "scraped_at": number}}})
        request.meta["depth"] = number
        read = run([request], {"/old": moved("/1"), "/1": page}, {"/1": [{"price": price}]}, **UNCHANGED)
        return run.items if read else "skipped"

    nights = [given(*each) for each in enumerate([10, 10, 12, 12, 10])]
    assert nights == [[{"price": 10}], "skipped", [{"price": 12}], "skipped", [{"price": 10}]]


def test_an_exempt_request_gives_all_its_items(run):
    exempt = link("/1", meta={"deltafetch": False})
    assert [night(run, n, [{"a": 1}], exempt) for n in range(2)] == [[{"a": 1}]] * 2


def test_items_of_a_run_that_was_not_stored_are_given_again(run):
    night(run, 0, [{"price": 10}])
    assert night(run, 1, [{"price": 12}], commit=False) == night(run, 1, [{"price": 12}]) == [{"price": 12}]


def test_the_user_names_the_fields_to_ignore(run):
    given = [night(run, n, [{"views": n, "scraped_at": n // 2}], ignore_fields=["views"]) for n in range(3)]
    assert [len(items) for items in given] == [1, 0, 1]


class Product(Item):
    name, price = Field(), Field()


@dataclass
class DataProduct:
    price: object
    name: str = "x"


@attrs.define
class AttrsProduct:
    price: object
    name: str = "x"


def digests(*items):
    return {item_digest(item, {"scraped_at"}) for item in items}


def test_the_kind_of_an_item_and_the_order_of_keys_and_sets_do_not_count():
    one, two = {1: {0, 8}, "b": [date(2030, 1, 1)], "scraped_at": 1}, {"b": (date(2030, 1, 1),), 1: {8, 0}}
    items = {"name": "x", "price": one}, Product(price=two, name="x"), DataProduct(one), AttrsProduct(two)
    assert len(digests(*items)) == 1


def test_any_other_difference_counts():
    values = [None, "None", 1, "1", b"1", 1.0, True, "", [], {}, set(), [1, 2], [2, 1], [[1], 2], ["1,2"], "\ud800"]
    values += [{"a": 1}, {"a": 2}, {"b": 1}, DataProduct(1), DataProduct(2), Decimal("1.5"), Decimal("1.6")]
    values += [date(2030, 1, 1), datetime(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC), SimpleNamespace(a=1)]
    assert len(digests(*({"value": value} for value in values * 2))) == len(values)


def test_what_cannot_be_compared_counts_as_changed():
    circular = {}
    circular["self"] = circular
    assert len(digests(*[circular, {"node": Selector(text="<p>")}] * 2)) == 4


def test_several_items_make_a_listing_unless_the_request_says_otherwise(run, caplog):
    caplog.set_level(logging.INFO)
    variants, gives = link("/two", meta={"deltafetch": True}), {"/two": {"items": 2}}
    assert [run([variants, "/one"], None, gives) for _ in range(2)] == [["/two", "/one"], []]
    assert run(["/one", variants, "/new"], None, {"/new": {"items": 2}}) == ["/new", "/one"]
    assert "gave several items" in caplog.text
    assert run(["/one", variants, "/new"]) == ["/one", "/new"]


@pytest.mark.parametrize("body", ["", " \n", "<title>Sign in</title><input type=password>"])
def test_an_empty_or_sign_in_page_gets_no_mark(run, body):
    assert run(["/1"], {"/1": reply(200, body)}) == run(["/1"]) == ["/1"]


@pytest.mark.parametrize("body", ["<title>Teapot</title><input type=password>", "<h1>Log in with a password</h1>"])
def test_one_sign_does_not_make_a_sign_in_page(run, body):
    assert [run(["/1"], {"/1": reply(200, body)}) for _ in range(2)] == [["/1"], []]


class News(SitemapSpider):
    name = "s"

    def listed(self):
        for path, day in self.days.items():
            request = self.sitemap_request(SITE + path, detail, {"lastmod": day}, source="urlset", response=None)
            yield request.replace(parent_id=1)


def sitemap(run, days, site=None, **options):
    """The paths that were asked for."""
    run([], site, spider=News(days=days), **options)
    return [url.removeprefix(SITE) for url in run.fetcher.urls]


@needs_2_20
@pytest.mark.parametrize("strategy", ["skip_seen", "skip_recent", "skip_unchanged"])
def test_a_sitemaps_lastmod_decides_what_is_asked_for(run, strategy):
    site = {"/old": moved("/new", 301), "/edited": tagged("a")}
    days = dict.fromkeys(["/same", "/edited", "/old"], "2001")
    sitemap(run, days, site, strategy=strategy)
    days |= {"/edited": "2002", "/old": "2000"}
    assert [sitemap(run, days, site, strategy=strategy) for _ in range(2)] == [["/edited", "/old", "/new"], []]


@needs_2_20
def test_a_mark_without_a_lastmod_is_overruled_by_a_later_date_and_takes_on_any_other(run):
    days = {"/before": "1970-01-01", "/after": "2999-01-01T10:00:00Z", "/odd": "last week"}
    run([link(path, callback=detail) for path in days])
    assert sitemap(run, days) == ["/after"]
    assert sitemap(run, days | {"/odd": "today"}) == ["/odd"]


@needs_2_20
@pytest.mark.parametrize("options", [{**UNCHANGED, "lastmod": False}, {"strategy": "skip_recent", "ttl": 0}])
def test_a_sitemap_need_not_be_believed(run, options):
    assert [sitemap(run, {"/1": "2001"}, **options) for _ in range(2)] == [["/1"], ["/1"]]


@needs_2_20
def test_copied_meta_does_not_date_another_page(run):
    sitemap(run, {"/1": "2001"})
    child = link("/child", meta=run.responses[0].meta)
    assert [run([child], {"/child": reply(200, body)}, **UNCHANGED) for body in "ab"] == [["/child"], ["/child"]]


@pytest.mark.parametrize(
    ("reset", "again"),
    [
        ({"settings": {"DELTAFETCH_RESET": "1"}}, ["/1"]),
        ({"spider": Spider("s", deltafetch_reset="1")}, ["/1"]),
        ({"spider": Spider("s", deltafetch_reset="0")}, []),
    ],
)
def test_a_reset_forgets_the_old_marks_and_keeps_the_new(run, reset, again):
    run(["/1"])
    run(starts("/2"), **reset)
    assert run(["/1", "/2"]) == again
    assert run(["/1"], **reset) == again


def test_the_settings_of_scrapy_deltafetch_carry_over(tmp_path):
    def options(yaml, **settings):
        return load_config(yaml, settings=Settings(settings)).options(DeltaFetch.config_section)

    carried = options({}, DELTAFETCH_ENABLED=True, DELTAFETCH_DIR=str(tmp_path))
    assert (carried.enabled, carried.dir) == (True, tmp_path)
    assert not options({}, DELTAFETCH_DIR=str(tmp_path)).enabled
    assert options({"middleware": {"deltafetch": UNCHANGED}}, DELTAFETCH_ENABLED=False).enabled


def test_a_change_whose_callback_failed_is_still_a_change(run):
    run(["/1"], {"/1": tagged("a", "old")}, **UNCHANGED)
    run(["/1"], {"/1": tagged("b", "new")}, {"/1": {"failed": True}}, **UNCHANGED)
    assert run(["/1"], {"/1": tagged("b", "new")}, **UNCHANGED) == ["/1"]


def test_bodies_that_are_not_html_are_compared_whole(run):
    bodies = [b"\x00\x01", b"\x00\x01", b"\x00\x02"]
    sites = [{"/1": reply(200, body, {"Content-Type": "application/pdf"})} for body in bodies]
    assert [run(["/1"], site, **UNCHANGED) for site in sites] == [["/1"], [], ["/1"]]


def test_a_missing_body_is_not_an_unchanged_one(run):
    requests = [link("/1", method="HEAD")]
    assert [run(requests, {"/1": reply(200, "")}, **UNCHANGED) for _ in range(2)] == [["/1"], ["/1"]]


class Conditions:
    """A page that records the conditional headers that it gets."""

    def __init__(self, *replies):
        self.replies, self.seen = list(replies), []

    def __call__(self, request):
        self.seen.append([request.headers.get(name) for name in ("If-None-Match", "If-Modified-Since")])
        return self.replies.pop(0)


def test_validators_are_sent_and_kept_up_to_date(run):
    date = b"Tue, 01 Jan 2030 00:00:00 GMT"
    page = Conditions(
        reply(headers={"ETag": "a", "Last-Modified": date}),
        reply(headers={"ETag": "b"}),
        reply(503),
        reply(304),
    )
    assert [run(["/1"], {"/1": page}, **UNCHANGED) for _ in range(3)] == [["/1"], [], []]
    assert page.seen == [[None, None], [b"a", date], [b"b", None], [b"b", None]]


def test_validators_go_only_to_the_url_that_gave_them(run):
    old, new = Conditions(moved("/new"), moved("/new")), Conditions(reply(headers={"ETag": "a"}), reply(304))
    assert [run(["/old"], {"/old": old, "/new": new}, **UNCHANGED) for _ in range(2)] == [["/new"], []]
    assert (old.seen[-1], new.seen[-1]) == ([None, None], [b"a", None])


def test_neither_a_redirect_nor_the_spider_inherits_the_validators(run):
    run(["/1", "/2"], {"/1": tagged("a"), "/2": tagged("a")}, **UNCHANGED)
    site = {"/1": moved("/3"), "/2": tagged("b", "new"), "/3": tagged("a", "new")}
    assert run(["/1", "/2"], site, **UNCHANGED) == ["/3", "/2"]
    assert not any(b"If-None-Match" in response.request.headers for response in run.responses)


@pytest.mark.parametrize("etag", ["x" * 256, "a\x00b"])
def test_an_unsendable_validator_is_not_kept(run, etag):
    page = Conditions(*[reply(headers={"ETag": etag})] * 2)
    assert [run(["/1"], {"/1": page}, **UNCHANGED) for _ in range(2)] == [["/1"], []]
    assert page.seen[-1] == [None, None]


def test_a_users_own_condition_stays_and_its_304_is_theirs(run):
    page = Conditions(reply(headers={"ETag": "a"}), reply(304))
    run(["/1"], {"/1": page}, **UNCHANGED)
    assert run([link("/1", headers={"If-Modified-Since": "then"})], {"/1": page}, **UNCHANGED) == ["/1"]
    assert page.seen[-1] == [None, b"then"]


def test_no_304_is_invited_into_the_http_cache(run):
    page = Conditions(*[reply(headers={"ETag": "a"})] * 2)
    outcomes = [run(["/1"], {"/1": page}, settings={"HTTPCACHE_ENABLED": True}, **UNCHANGED) for _ in range(2)]
    assert outcomes == [["/1"], []] and page.seen[-1] == [None, None]


def test_crawls_in_one_process_share_the_memory_store(run, tmp_path):
    assert [run(["/1"], store="memory", name=str(tmp_path)) for _ in range(2)] == [["/1"], []]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ({"FEEDS": {"out.json": {"mode": "overwrite"}}}, True),
        ({"FEEDS": {Path("out.json"): {"overwrite": True}}}, True),
        ({"FEEDS": {"out.json": {}}, "FEED_MODE": "overwrite"}, True),
        ({"FEEDS": {"s3://id:hunter2@bucket/out.json": {}}}, True),
        ({"FEEDS": {"out.jsonl": {}}}, False),
        ({"FEEDS": {"out.jsonl": {"overwrite": False}}, "FEED_MODE": "overwrite"}, False),
        ({"FEEDS": {"%(time)s.json": {"mode": "overwrite"}}}, False),
    ],
)
def test_a_feed_that_each_run_overwrites_gets_a_warning(run, caplog, settings, warns):
    run([], settings=settings)
    assert ("is overwritten" in caplog.text) == warns and "hunter2" not in caplog.text


def test_a_feed_that_only_one_run_can_create_gets_a_warning_and_no_checkpoint(run, caplog):
    run(["/1"], settings={"FEEDS": {"out.jsonl": {}}, "FEED_MODE": "create"}, checkpoint=1, commit=False)
    assert "FEED_MODE=append" in caplog.text and run(["/1"]) == ["/1"]


def test_a_checkpoint_beside_a_feed_gets_a_warning(run, caplog):
    run([], settings={"FEEDS": {"out.jsonl": {}}}, checkpoint=5)
    assert "before the feeds are stored" in caplog.text


def client_config(tmp_path, **options):
    middleware = {"deltafetch": {"enabled": True, **options}, "retry": {"max_retries": 0}}
    return {"state_dir": str(tmp_path), "middleware": middleware}


def kinds(outcomes):
    return [each.status if isinstance(each, Response) else each.kind for each in outcomes]


def test_a_client_counts_any_2xx_that_is_no_block_at_once(tmp_path):
    config = client_config(tmp_path)
    config["middleware"] |= {
        "robots_txt": {"enabled": True},
        "block_detector": {"max_retries": 0, "patterns": [{"name": "wall", "body_contains": ["go away"]}]},
    }
    site = {"/404": reply(404), "/wall": reply(200, "Go away"), "/old": moved("/new")}
    urls = [SITE + path for path in ("/1", "/404", "/wall", "/old")]
    skips = ["already_scraped", 404, "bot_block", "already_scraped"]
    assert kinds(fetch_all(config, ScriptedFetcher(site), urls * 2)) == [200, 404, "bot_block", 200, *skips]
    fetcher = ScriptedFetcher(site)
    assert kinds(fetch_all(config, fetcher, urls)) == skips and SITE + "/robots.txt" in fetcher.urls


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_open_clients_see_each_others_marks(tmp_path, redis, store):
    config = {**client_config(tmp_path, store=store), "redis": {"url": redis.url}}

    async def main():
        first, second = (Client.from_config(config, ScriptedFetcher()) for _ in range(2))
        async with first, second:
            await second.fetch(SITE + "/other")
            await first.fetch(SITE)
            with pytest.raises(AlreadyScraped):
                await second.fetch(SITE)

    asyncio.run(main())


def test_a_store_that_dies_loses_no_page(tmp_path, redis, caplog):
    config = {**client_config(tmp_path, store="redis"), "redis": {"url": redis.url}}

    async def main():
        async with Client.from_config(config, ScriptedFetcher()) as client:
            await client.fetch(SITE)
            redis.stop()
            return [await client.fetch(SITE) for _ in range(3)]

    assert kinds(asyncio.run(main())) == [200] * 3 and "No page is lost" in caplog.text


def test_one_domain_can_have_it_alone(tmp_path):
    config = {"state_dir": str(tmp_path), "domains": {"shop.test": {"deltafetch": {"enabled": True}}}}
    outcomes = fetch_all(config, ScriptedFetcher(), [SITE, "http://other.test/"] * 2)
    assert kinds(outcomes) == [200, 200, "already_scraped", 200]


def test_a_page_that_never_reaches_its_callback_is_not_held(tmp_path):
    config = load_config({"state_dir": str(tmp_path)})

    async def main():
        driver = Driver(config, settings=Settings(), name="s", send=None, events=Events(), in_crawl=True)
        driver.add(Chain(DeltaFetch()))
        request = link("/1")
        await driver.chain.wrap(ScriptedFetcher())(driver.job(request, scheduled=True))
        alive, request = weakref.ref(request), None
        gc.collect()
        assert alive() is None
        await driver.close(commit=False)

    asyncio.run(main())


def test_marks_can_be_counted_and_forgotten(run, tmp_path):
    def state(function, *arguments):
        return asyncio.run(function(run.config, *arguments))

    assert state(count_marks) == {} and state(forget_marks, Shared(), "s") == 0 and list(tmp_path.iterdir()) == []
    pages = ["/caf%C3%A9", link("/2", callback=detail), "/old", link("/3", meta={"deltafetch_key": "sku"})]
    site = {"/old": moved("/new", 301)}
    run(pages, site)
    run(["/1"], name="another")
    assert state(count_marks) == {"s": 5, "another": 1}
    assert [state(forget_marks, Shared(), "s", page) for page in (SITE + "/café", SITE + "/old", "sku", "no")] == [
        1,
        2,
        1,
        0,
    ]
    assert run(pages, site) == ["/caf%C3%A9", "/new", "/3"]
    assert state(forget_marks, Shared(), "s") == 5 and state(count_marks) == {"another": 1}


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_marks_of_format_1_still_count(run, tmp_path, request, store):
    if store == "sqlite":
        shutil.copy(FIXTURES / "marks-v1.sqlite3", tmp_path / FILE_NAME)
    else:
        shutil.copy(FIXTURES / "marks-v1.rdb", tmp_path / "dump.rdb")
        url = request.getfixturevalue("redis").url
        run.config = load_config({"redis": {"url": url}})
        with Redis.from_url(url) as server:
            wait_until(lambda: not server.info()["loading"])
    pages = [
        *(link(path, callback=detail) for path in ("/text", "/tagged", "/old", "/links", "/unseen")),
        link("/form", callback=detail, method="POST", body="q=1"),
        link("/keyed", callback=detail, meta={"deltafetch_key": "sku"}),
        "/last",
    ]
    site = {"/tagged": tagged("a", "other text"), "/old": moved("/new")}
    assert run(pages, site, store=store, commit=False) == ["/links", "/unseen", "/last"]
    gives = {path: [{"path": path}] for path in ("/text", "/tagged", "/new", "/form", "/keyed", "/unseen")}
    assert "/tagged" not in run(pages, site, gives, store=store, **UNCHANGED)
    assert run.items == [{"path": "/unseen"}]


@pytest.mark.parametrize("passed", [{}, {"category": "a"}])
def test_an_upgrade_learns_the_items_of_pages_whose_text_is_the_same(run, tmp_path, passed):
    shutil.copy(FIXTURES / "marks-v1.sqlite3", tmp_path / FILE_NAME)
    given = []
    for nonce, price in enumerate([10, 10, 12]):
        site = {"/text": reply(200, f"<p data-nonce={nonce}>A page.</p>")}
        run([link("/text", callback=detail, cb_kwargs=passed)], site, {"/text": [{"price": price}]}, **UNCHANGED)
        given.append(run.items)
    assert given == [[], [], [{"price": 12}]]


STORED_ITEM = {"name": "Café", "tags": {"a", "b"}, "offers": [{"price": Decimal("1.5"), "day": date(2030, 1, 1)}]}


@needs_2_20
def test_marks_of_format_2_still_count(run, tmp_path):
    shutil.copy(FIXTURES / "marks-v2.sqlite3", tmp_path / FILE_NAME)
    assert sitemap(run, {"/dated": "2001"}, **UNCHANGED) == []
    assert run(["/bytes", "/tagged"], {"/tagged": tagged("a", "other text")}, **UNCHANGED) == []
    assert night(run, 1, [STORED_ITEM]) == [] and run.responses
    assert run([link("/several", callback=other)]) == ["/several"]
