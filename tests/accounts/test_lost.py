"""What counts as lost, and the way back from the list."""

import json
import stat
from dataclasses import replace

import pytest
import scrapy
from scrapy.exceptions import CloseSpider, IgnoreRequest

import foxmw
from foxmw.monitor.verdict import OUTCOMES
from tests.compat.runner import settings_for
from tests.compat.spiders import Walker, path_of
from tests.compat.test_commands import scrapy as command
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, page, redirect, site

NO_RETRY = {"FOXMW": {"middleware": {"retry": {"max_retries": 0}}}}
AGAIN = {"FOXMW_RETRY_FAILED": True}
SIGN_IN = Reply(200, "<html><title>Sign in</title><form><input type=password></form></html>")


def outcomes(report):
    return {name: count for name in OUTCOMES if (count := report.stats[f"foxmw/{name}"])}


class Picky:
    def process_request(self, request):
        if request.url.endswith("/ignored"):
            raise IgnoreRequest

    def process_item(self, item):
        if item["path"] == "/bad-item":
            raise ValueError("no price")
        return item


class Varied(Walker):
    allowed_domains = ["127.1.0.1"]
    handle_httpstatus_list = [502]
    custom_settings = {"ROBOTSTXT_OBEY": True, "ITEM_PIPELINES": {Picky: 1}}

    def parse(self, response):
        path = path_of(response.url)
        if path == "/raises":
            raise ValueError("no title with api_key=hunter2")
        if path == "/rejected" or (path == "/rejected-once" and not response.meta.get("retry_times")):
            yield foxmw.retry(response, "no price")
        else:
            yield from super().parse(response)

    def failed(self, failure):
        if failure.request.url.endswith("/has-mirror"):
            yield scrapy.Request(failure.request.url + "/mirror")
        if failure.request.url.endswith("/copied"):
            yield failure.request.copy()


@pytest.mark.parametrize("speedups", [True, False])
def test_each_way_to_end_has_one_outcome(serve, run, listed, tmp_path, speedups):
    pages = {
        "/gone": Reply(404),
        "/down": Reply(503),
        "/handled": Reply(502),
        "/dropped": Reply(drop=True),
        "/flaky": [Reply(500), page()],
        "/has-mirror": Reply(500),
        "/copied": Reply(500),
        "/moved": redirect("/new"),
        "/moved-home": redirect("/"),
        "/moved-down": redirect("/down-too"),
        "/down-too": Reply(500),
        "/members": redirect("/login?next=/members"),
        "/login": SIGN_IN,
        "/sso": redirect("http://127.1.0.2:9/"),
        "/vip": redirect("/no/login"),
        "/club": redirect("http://127.1.0.2:9/signin"),
    }
    links = {*pages, "/raises", "/bad-item", "/rejected", "/rejected-once", "/ignored", "/no", "http://127.1.0.2:9/"}
    origin = serve(site({**pages, "/": page(*links - {"/login", "/down-too"})}), robots="User-agent: *\nDisallow: /no")
    config = {"speedups": speedups, "middleware": {"retry": {"max_retries": 1, "base_delay": 0}}}
    config["middleware"]["circuit_breaker"] = {"enabled": False}
    settings = {"FOXMW": config, "DOWNLOADER_MIDDLEWARES": {Picky: 1}}
    report = run("addon", [origin.url()], settings, spider=Varied, noisy=True)
    assert listed() == {
        "/down": "http_503",
        "/dropped": "upstream_error",
        "/copied": "http_500",
        "/moved-down": "http_500",
        "/members": "sign_in",
        "/club": "sign_in",
        "/vip": "sign_in",
        "/raises": "callback_error",
        "/bad-item": "item_error",
        "/rejected": "rejected",
    }
    assert outcomes(report) == {"scraped": 6, "answered": 2, "skipped": 2, "refused": 4, "lost": 10}
    stored = (tmp_path / ".foxmw/lost/walker.sqlite3").read_bytes()
    assert b"ValueError: no title with api_key=***" in stored and b"hunter2" not in stored


class Posting(Walker):
    def parse(self, response):
        headers, meta = {"X-Token": "t"}, {"shelf": 7}
        yield response.follow("/search", self.found, "POST", headers, "q=tea", meta=meta, cb_kwargs={"query": "tea"})
        for size in "SM":
            yield response.follow("/stock", self.found, dont_filter=True, cb_kwargs={"query": size})

    def found(self, response, query):
        yield {"query": query, "shelf": response.meta.get("shelf"), "tries": response.meta.get("retry_times")}


@pytest.mark.parametrize("again", [AGAIN, {"JOBDIR": "job"}], ids=["asked", "resumed"])
def test_a_request_is_sent_again_as_the_spider_made_it(serve, run, listed, tmp_path, again):
    pages = {"/search": redirect("/results", 303), "/results": Reply(500), "/stock": Reply(500)}
    origin = serve(site(pages))
    config = {"middleware": {"retry": {"max_retries": 1, "base_delay": 0}, "circuit_breaker": {"enabled": False}}}
    first = run("addon", [origin.url()], {"JOBDIR": "job", "FOXMW": config}, spider=Posting)
    assert first.stats["finish_reason_error"] and "foxmw failed --spider walker" in first.log
    assert stat.S_IMODE((tmp_path / ".foxmw/lost/walker.sqlite3").stat().st_mode) == 0o600
    pages.update({"/results": page(), "/stock": page()})
    second = run("addon", [origin.url()], again, spider=Posting)
    sent = origin.seen("/search")[1]
    assert (sent.method, sent.body, sent.headers["x-token"], len(origin.seen("/"))) == ("POST", b"q=tea", "t", 1)
    assert sorted(tuple(item.values()) for item in second.items) == [
        ("M", None, None),
        ("S", None, None),
        ("tea", 7, None),
    ]
    assert listed() == {}


def test_an_ordinary_run_takes_a_request_off_the_list_only_if_its_feed_is_stored(serve, run, listed, tmp_path):
    origin = serve(site({"/": page("/old"), "/old": redirect("/new"), "/new": [Reply(500), page()]}))
    run("addon", [origin.url()], NO_RETRY)
    (tmp_path / "file").touch()
    broken = run("addon", [origin.url()], {"FEEDS": {"file/items.jsonl": {"format": "jsonlines"}}}, noisy=True)
    assert "a feed was not stored" in broken.log and "/old" in listed()
    run("addon", [origin.url()])
    assert listed() == {}


def test_a_page_on_a_private_host_that_only_the_start_names_stays_listed(serve, run, listed):
    pages = {"/a": Reply(500)}
    origin = serve(site(pages), hosts=2)
    run("addon", [origin.url("/a"), origin.url("/", 1)], NO_RETRY)
    pages["/a"] = page(origin.url("/b", 1))
    assert outcomes(run("addon", [], AGAIN)) == {"scraped": 1, "lost": 1} and listed() == {"/b": "private_address"}


def test_a_lost_start_url_is_sent_once_by_a_resumed_job(serve, run):
    origin = serve(site({"/": [Reply(500), page()]}))
    runs = [run("addon", [{"url": origin.url(), "dont_filter": True}], NO_RETRY | {"JOBDIR": "job"}) for _ in range(2)]
    assert [each.paths for each in runs] == [[], ["/"]]


def test_looking_at_a_lost_page_leaves_it_on_the_list(serve, run, spawn, listed):
    origin = serve(site({"/a": [Reply(500), page()], "/b": Reply(500)}))
    run("addon", [origin.url("/a")], NO_RETRY)
    settings = settings_for("addon", NO_RETRY)
    options = [
        f"--set={name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in settings.items()
    ]
    options.append("--set=SPIDER_MODULES=tests.compat.spiders")
    env = {"SCRAPY_SETTINGS_MODULE": "tests.accounts"}
    for path in "/a", "/b":
        spawn(command, "parse", "--spider=walker", origin.url(path), *options, env=env).wait()
    assert len(origin.seen()) == 3 and list(listed()) == ["/a"]


class SigningIn(Walker):
    def parse(self, response):
        if "login" in response.url:
            yield response.follow("/session", method="POST")


def test_a_sign_in_page_that_the_spider_fills_in_is_no_loss(serve, run):
    origin = serve(site({"/": redirect("/login"), "/login": SIGN_IN}))
    assert outcomes(run("addon", [origin.url()], spider=SigningIn)) == {"scraped": 2}


@pytest.mark.parametrize("settings", [{}, {"FOXMW": {"use_scrapy": ["dedup", "redirect"]}}], ids=["foxmw", "scrapy"])
def test_redirects_to_sign_in_are_lost_and_no_duplicates(serve, run, listed, settings):
    paths = [f"/{n}" for n in range(6)]
    origin = serve(site({"/": page(*paths), "/login": SIGN_IN, **dict.fromkeys(paths, redirect("/login"))}))
    assert outcomes(run("addon", [origin.url()], settings)) == {"scraped": 1, "lost": 6}
    assert listed() == dict.fromkeys(paths, "sign_in")


def test_duplicate_redirects_are_judged_once_their_target_has_come(serve, run, listed):
    slow = {"delay": 0.2}
    targets = {
        "/door": replace(SIGN_IN, **slow),
        "/sso/start": replace(redirect("/login"), **slow),
        "/sold-out": page(**slow),
        "/ping": replace(redirect("/pong"), **slow),
        "/pong": replace(redirect("/ping"), **slow),
    }
    pages = {f"/{n}{target}-": redirect(target) for target in targets for n in range(3)}
    origin = serve(site({"/": page(*pages), "/login": SIGN_IN, **pages, **targets}))
    report = run("addon", [origin.url()], {"CONCURRENT_REQUESTS_PER_DOMAIN": 16})
    assert listed() == {path: "sign_in" for path in pages if "door" in path or "sso" in path}
    assert outcomes(report) == {"scraped": 2, "skipped": 8, "lost": 6}


class Lambdas(Walker):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=lambda response: None)


def test_a_request_that_cannot_be_stored_is_counted_and_named(serve, run, listed):
    origin = serve(site({"/": page("/down"), "/down": Reply(500)}))
    first = run("addon", [origin.url()], NO_RETRY, spider=Lambdas)
    assert first.stats["foxmw/lost"] == 1 and "/down is listed, but cannot be stored" in first.log
    second = run("addon", [], AGAIN, spider=Lambdas)
    assert outcomes(second) == {"unfetched": 1} and "Cannot send" in second.log and list(listed()) == ["/down"]


def test_a_list_that_cannot_be_written_costs_a_warning_and_the_job_keeps_the_request(serve, run, tmp_path):
    origin = serve(site({"/": page("/a", "/b"), "/b": [Reply(500), page()]}))
    (tmp_path / ".foxmw").touch()
    first = run("addon", [origin.url()], NO_RETRY | {"JOBDIR": "job"})
    assert first.paths == ["/", "/a"] and first.log.count("Cannot use the list") == 1
    assert "foxmw failed" not in first.log and run("addon", [], {"JOBDIR": "job"}).paths == ["/b"]


class Enough(Walker):
    def parse(self, response):
        yield from response.follow_all(css="a")
        raise CloseSpider("enough")

    def closed(self, reason):
        self.notes = [self.crawler.stats.get_value(f"foxmw/{name}") for name in ("lost", "unfetched")]


def test_a_stop_that_the_spider_asks_for_loses_nothing_and_leaves_no_file(serve, run, tmp_path):
    origin = serve(site({"/": page("/1", "/2")}))
    report = run("addon", [origin.url()], {"DOWNLOAD_DELAY": 60}, spider=Enough)
    assert outcomes(report) == {"scraped": 1, "unfetched": 2} and report.notes == [0, 2]
    assert not (tmp_path / ".foxmw").exists()


@pytest.mark.parametrize(("fail_above", "code"), [(0.25, 1), (None, 0)])
def test_the_exit_status_follows_the_verdict(serve, spawn, tmp_path, fail_above, code):
    origin = serve(site({"/": page("/down", "/", "/", "/"), "/down": Reply(500)}))
    monitor = {"fail_above": fail_above, "summary": "runs/%(name)s-%(time)s.json"}
    settings = settings_for("addon", {"FOXMW": {**NO_RETRY["FOXMW"], "monitor": monitor}})
    (tmp_path / "one.py").write_text(
        f"import tests.compat.spiders as s\nclass One(s.Walker):\n urls, custom_settings = {[origin.url()]}, {settings}"
    )
    assert spawn(command, "runspider", "one.py").wait().code == code
    (file,) = tmp_path.glob("runs/walker-2*T*.json")
    assert json.loads(file.read_text())["verdict"] == ("failed" if code else "incomplete")


class Stopping:
    def process_request(self, request):
        raise CloseSpider("enough")


@needs_2_20
def test_the_request_at_which_a_middleware_stops_the_crawl_is_unfetched_and_stays_in_the_job(serve, run):
    url, job = serve(site({})).url(), {"JOBDIR": "job"}
    stopped = run("addon", [url], job | {"DOWNLOADER_MIDDLEWARES": {Stopping: 1}})
    assert outcomes(stopped) == {"unfetched": 1} and not stopped.stats["finish_reason_error"]
    assert run("addon", [], job).paths == ["/"]
