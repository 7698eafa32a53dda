import gzip

import pytest
from scrapy import Request
from scrapy.http import BodyFileResponse, HtmlResponse

from foxmw.errors import Blocked, ConfigError, StatusError
from foxmw.job import Cause, FollowUp
from foxmw.middleware import BlockDetector, Redirect, Retry
from foxmw.testing import ScriptedFetcher, reply
from tests.blocks.pages import CHALLENGE
from tests.support.origin import Reply, page
from tests.support.virtual import fetch_all, intervals

URL = "https://site.test/"
WALL = reply(200, CHALLENGE)


def run(chain, steps, request=URL, **options):
    fetcher = ScriptedFetcher({"/": steps})
    return fetch_all(chain, fetcher, [request], **options)[0], fetcher


def test_a_block_that_passes_costs_only_a_retry():
    events = []
    response, fetcher = run(BlockDetector(), [WALL, reply()], events={"block": events.append})
    assert (response.flags, len(fetcher.requests)) == ([], 2)
    assert [(event.reason, event.detail, event.status) for event in events] == [("cloudflare", "retry", 200)]


@pytest.mark.parametrize("status", [200, 403])
def test_a_lasting_block_is_raised_after_waits_that_double(status):
    error, fetcher = run(BlockDetector(3, 2), reply(status, CHALLENGE))
    assert isinstance(error, Blocked)
    assert (error.pattern, error.response.flags) == ("cloudflare", ["blocked:cloudflare"])
    assert intervals(fetcher.times) == pytest.approx([2, 4, 8], rel=0.25)


def test_the_attempts_of_retry_do_not_add_to_those_for_a_block():
    error, fetcher = run([BlockDetector(1), Retry(5)], reply(503, CHALLENGE))
    assert (type(error), len(fetcher.requests)) == (Blocked, 2)


def test_a_redirect_to_a_wall_retries_the_page_and_not_the_wall():
    away = reply(302, "", {"Location": "/sorry/index?continue=x"})
    error, fetcher = run([BlockDetector(1), Redirect()], away)
    assert (type(error), fetcher.urls) == (Blocked, [URL, URL])


@pytest.mark.parametrize(("asked", "waited"), [("40", 40), ("9999", 300)])
def test_a_retry_waits_for_retry_after_as_capped(asked, waited):
    _, fetcher = run(BlockDetector(1), reply(403, CHALLENGE, {"Retry-After": asked}))
    assert intervals(fetcher.times) == pytest.approx([waited])


@pytest.mark.parametrize(
    ("meta", "attempts"),
    [({"dont_retry": True}, 1), ({"max_retry_times": 1}, 2), ({"max_retry_times": None}, 4)],
)
def test_scrapys_retry_keys_hold_for_blocks(meta, attempts):
    error, fetcher = run(BlockDetector(), WALL, Request(URL, meta=meta))
    assert (type(error), len(fetcher.requests)) == (Blocked, attempts)


@pytest.mark.parametrize(("status", "attempts"), [(200, 1), (403, 4)])
def test_a_client_repeats_a_post_only_if_the_server_cannot_have_acted(status, attempts):
    _, fetcher = run(BlockDetector(), reply(status, CHALLENGE), Request(URL, method="POST"))
    assert len(fetcher.requests) == attempts


def test_a_block_holds_its_host_for_the_base_delay_and_no_other():
    fetcher = ScriptedFetcher({"/wall": WALL})
    fetch_all(BlockDetector(3, 2), fetcher, [URL + "wall", "https://other.test/", URL])
    assert intervals(fetcher.times)[-2:] == pytest.approx([0, 2])


def test_a_block_that_never_crossed_the_wire_holds_no_host():
    async def cache(job, fetch):
        return HtmlResponse(URL, body=CHALLENGE.encode()) if job.request.url == URL else await fetch(job)

    fetcher = ScriptedFetcher()
    error, _ = fetch_all([BlockDetector(0), cache], fetcher, [URL, URL + "next"])
    assert (type(error), fetcher.times) == (Blocked, [0])


def test_the_follow_up_of_an_inner_hook_wins():
    async def hook(job, fetch):
        if job.request.url == URL:
            job.follow(FollowUp(Request(URL + "other"), Cause.HOOK))
        return await fetch(job)

    response, _ = run([BlockDetector(0), hook], WALL)
    assert response.url == URL + "other"


@pytest.mark.parametrize(
    ("name", "step"),
    [("rate-limit", reply(429, "Too many requests")), ("access-denied", reply(403, "Access denied"))],
)
def test_a_pattern_that_only_names_leaves_the_timing_to_retry(name, step):
    _, alone = run(Retry(2, 0.1), step)
    error, named = run([BlockDetector(5, 60), Retry(2, 0.1)], step)
    assert (type(error), error.status, named.times) == (StatusError, step.status, alone.times)
    assert run(BlockDetector(), step)[0].pattern == name


def test_an_error_status_alone_is_left_to_retry():
    error, _ = run([BlockDetector(), Retry(1)], reply(503, "Back at noon"))
    assert isinstance(error, StatusError)


def test_a_weak_pattern_only_flags_until_it_is_given_an_action():
    response, fetcher = run(BlockDetector(), reply(200, ""))
    assert (response.flags, len(fetcher.requests)) == (["blocked:empty-trap"], 1)
    error, fetcher = run(BlockDetector(patterns=[{"name": "empty-trap", "action": "retry"}]), reply(200, ""))
    assert (error.pattern, len(fetcher.requests)) == ("empty-trap", 4)


def test_close_ends_a_clients_request_at_once():
    error, fetcher = run(BlockDetector(patterns=[{"name": "cloudflare", "action": "close"}]), WALL)
    assert (type(error), len(fetcher.requests)) == (Blocked, 1)


def test_the_answer_to_a_head_is_judged_by_its_headers_alone():
    head = Request(URL, method="HEAD")
    assert run(BlockDetector(0), reply(200, ""), head)[0].flags == []
    assert run(BlockDetector(0), reply(403, "", {"cf-mitigated": "challenge"}), head)[0].pattern == "cloudflare"


def test_a_body_in_a_file_is_judged_by_its_headers_alone(tmp_path):
    async def fetcher(job):
        headers = {"cf-mitigated": "challenge"} if job.request.url == URL else {}
        return BodyFileResponse(job.request.url, status=403, headers=headers, body_file=tmp_path / "body")

    error, response = fetch_all(BlockDetector(0), fetcher, [URL, URL + "private"])
    assert (error.pattern, response.flags) == ("cloudflare", [])


def test_a_domain_has_its_own_patterns():
    config = {
        "middleware": {"block_detector": {"max_retries": 0}},
        "domains": {"site.test": {"block_detector": {"disable": ["cloudflare"]}}},
    }
    spared, blocked = fetch_all(config, ScriptedFetcher(default=WALL), [URL, "https://other.test/"])
    assert (spared.status, type(blocked)) == (200, Blocked)


def test_an_unknown_name_stops_the_start():
    with pytest.raises(ConfigError, match="cloudfare"):
        run(BlockDetector(disable=["cloudfare"]), WALL)


def test_in_a_crawl_a_lasting_2xx_block_reaches_the_errback_and_another_goes_on(serve, crawl):
    def answer(hit):
        return Reply(int(hit.path[1:]), gzip.compress(CHALLENGE.encode()), [("Content-Encoding", "gzip")])

    origin = serve(answer)
    start = [{"url": origin.url(path), "meta": {"handle_httpstatus_all": True}} for path in ("/200", "/403")]
    result = crawl(start, "middleware: {block_detector: {max_retries: 1, base_delay: 10ms}}")
    assert (result.paths, len(origin.seen())) == (["/403"], 3)
    assert {"Blocked", "HttpError"} <= result.error_types


def test_close_stops_the_spider(serve, crawl):
    origin = serve(lambda hit: Reply(200, CHALLENGE) if hit.path == "/wall" else page("/wall"))
    result = crawl([origin.url()], "middleware: {block_detector: {patterns: [{name: cloudflare, action: close}]}}")
    assert (result.report["reason"], result.paths) == ("blocked:cloudflare", ["/"])


def test_a_status_that_the_spider_handles_is_flagged_and_not_retried():
    request = Request(URL, meta={"handle_httpstatus_list": [403]})
    response, fetcher = run([BlockDetector(), Retry()], reply(403, CHALLENGE), request)
    assert (response.flags, len(fetcher.requests)) == (["blocked:cloudflare"], 1)


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (503, 4), (200, 4)])
def test_an_error_status_that_the_project_leaves_out_is_not_retried(status, attempts):
    error, fetcher = run({"middleware": {"retry": {"statuses": [503]}}}, reply(status, CHALLENGE))
    assert (type(error), len(fetcher.requests)) == (Blocked, attempts)


def test_the_first_block_is_logged_with_the_key_that_lifts_it(caplog):
    run(BlockDetector(), WALL)
    assert sum("block_detector.disable" in message for message in caplog.messages) == 1
