"""A user's layer has the powers of a built-in one, and no layer depends on how another was set up."""

import asyncio

import pytest
from pytest import approx
from scrapy import Request
from scrapy.settings import Settings

from foxmw import Client, ConfigError
from foxmw.builder import load_config
from foxmw.config.differences import differences
from foxmw.middleware import AutoThrottle, BlockDetector, Dedup, RateLimit, Redirect, Retry
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.crawler.test_queue import Rig
from tests.own_layer import Courtesy
from tests.support.origin import site
from tests.support.virtual import ending, fetch_all, intervals, to

A, B = "https://a.test/", "https://b.test/"
COURTESY = "tests.own_layer.Courtesy"


def config(**entry):
    return {
        "middleware": {"custom": [{"class": COURTESY, **entry}], "courtesy": {"pause": "2s"}},
        "domains": {"b.test": {"courtesy": {"contact": "ann"}}},
    }


def times_around_an_edit(file, before, after, count=4):
    clock, fetcher = FakeClock(), ScriptedFetcher()
    file.write_text(before)

    async def main():
        async with Client.from_config(file, fetcher, clock=clock) as client:
            results = asyncio.gather(*(client.fetch(A) for _ in range(count)))
            await asyncio.sleep(1)
            file.write_text(after)
            await results

    clock.run(main())
    return fetcher.times


def test_its_options_come_from_its_entry_its_section_and_domains():
    fetcher = ScriptedFetcher()
    fetch_all(config(options={"contact": "bob", "pause": 9}), fetcher, [A, B, B])
    assert [each.headers["From"] for each in fetcher.requests] == [b"bob", b"ann", b"ann"]
    assert fetcher.times == [0, 0, 2]


def test_a_scrapy_setting_feeds_it():
    assert load_config(config(), settings=Settings({"CONTACT": "eve"})).middleware.courtesy.contact == "eve"


def test_its_options_are_checked():
    with pytest.raises(ConfigError, match="pause: expected a duration"):
        load_config(config(options={"pause": "soon"}))
    with pytest.raises(ConfigError, match="Did you mean 'contact'"):
        Courtesy(contcat="x")


def test_a_request_can_skip_it_but_not_a_layer_that_does_not_exist():
    fetcher = ScriptedFetcher()
    requests = [Request(A + name, meta={"foxmw": {"skip": name}}) for name in ("courtesy", "curtesy", "guard")]
    skipped, unknown, guard = fetch_all(config(), fetcher, requests)
    assert skipped.status == 200 and "From" not in fetcher.requests[0].headers
    assert "Did you mean 'courtesy'" in str(unknown) and isinstance(guard, ConfigError)


def test_a_live_edit_reaches_it(tmp_path):
    text = f"middleware: {{custom: [{{class: {COURTESY}}}], courtesy: {{pause: %s}}}}"
    assert times_around_an_edit(tmp_path / "f.yaml", text % "10s", text % "5s") == approx([0, 5, 10, 15])


@pytest.mark.parametrize(
    ("edit", "late"),
    [
        ("deltafetch: {enabled: true}", ["deltafetch"]),
        (f"custom: [{{class: {COURTESY}}}]", [COURTESY]),
        ("autothrottle: {enabled: true}", []),
    ],
)
def test_the_log_warns_of_a_layer_that_an_edit_cannot_switch_on(tmp_path, caplog, edit, late):
    text = "middleware: {ratelimit: {min_delay: %d}, %s}"
    times = times_around_an_edit(tmp_path / "f.yaml", text % (20, ""), text % (10, edit), count=2)
    assert times == approx([0, 10])
    assert [each.args[0] for each in caplog.records if "needs a restart" in each.msg] == late


def test_its_limit_waits_in_the_queue_and_holds_up_no_other_host():
    fetcher = Rig(config(), slots=1).push(A + "1", A + "2", A + "3", B).crawl()
    assert dict(zip(fetcher.urls, fetcher.times, strict=True)) == approx({A + "1": 0, B: 0, A + "2": 2, A + "3": 4})


def test_it_can_be_listed_in_downloader_middlewares(serve, crawl):
    origin = serve(site({}))
    settings = {"DOWNLOADER_MIDDLEWARES": {COURTESY: 541}}
    result = crawl([origin.url()], "domains: {127.1.0.1: {courtesy: {contact: ann}}}", settings)
    assert origin.hits[0].headers["from"] == "ann" and "courtesy: requests name nobody" in result.log


@pytest.mark.parametrize(("edited", "gap"), [(10, 10), (5, 5)])
def test_a_second_layer_of_a_section_follows_only_its_own_entry(tmp_path, edited, gap):
    text = "middleware: {custom: [{class: foxmw.middleware.RateLimit, options: {min_delay: %d}}]}"
    times = times_around_an_edit(tmp_path / "f.yaml", text % 10, text % edited + "\nlimiter: {workers: 2}")
    assert intervals(times) == approx([gap] * 3)


def test_a_redirect_to_the_same_page_by_dedups_rules_is_followed():
    fetcher = ScriptedFetcher({A + "p": to("/p?sid=1"), A + "p?sid=1": reply()})
    assert ending(*fetch_all([Dedup(ignore_params=["sid"]), Redirect()], fetcher, [Request(A + "p")])) == 200


@pytest.mark.parametrize(("methods", "attempts"), [(["POST"], 4), (["GET"], 1)])
def test_a_block_is_retried_by_retrys_methods(methods, attempts):
    fetcher, detector = (
        ScriptedFetcher(default=reply(200, "wall")),
        BlockDetector(patterns=[{"name": "wall", "body_contains": "wall"}]),
    )
    fetch_all([detector, Retry(methods=methods)], fetcher, [Request(A, method="POST")])
    assert len(fetcher.requests) == attempts


def test_two_quotas_stay_apart():
    fetcher = ScriptedFetcher()
    chain = [RateLimit(quota={"requests": 2, "window": "1m"}), RateLimit(quota={"requests": 5, "window": "1d"})]
    fetch_all(chain, fetcher, [A] * 6)
    assert fetcher.times == approx([0, 0, 60, 60, 120, 86400])


def test_its_entry_ranks_as_its_source_does_among_scrapys_settings():
    def contact(priority):
        settings = Settings({"CONTACT": "eve"}, priority)
        return load_config(config(options={"contact": "bob"}), settings=settings).middleware.courtesy.contact

    assert (contact("project"), contact("cmdline")) == ("bob", "eve")


def test_a_spider_knows_nothing_of_another_spiders_layer():
    def names_courtesy(spider):
        loaded = load_config({"spiders": {"polite": config()}}, spider=spider)
        return "courtesy: requests name nobody" in differences(loaded, Settings())

    assert names_courtesy("polite") and not names_courtesy("other")


class SecondThrottle(AutoThrottle):
    section = "second_throttle"


@pytest.mark.parametrize(("section", "enabled"), [({}, True), ({"enabled": False}, False)])
def test_its_entry_switches_on_a_layer_that_is_off_by_default(section, enabled):
    loaded = load_config({"middleware": {"custom": [{"class": SecondThrottle}], "second_throttle": section}})
    assert SecondThrottle.from_config(loaded).enabled is enabled
