import asyncio
import logging
import socket
import subprocess
import sys

import pytest
from scrapy import Request

from foxmw import Chain, Client, ConfigError
from foxmw.builder import load_config
from foxmw.events import Event
from foxmw.middleware import Metrics, RateLimit, Redirect, Retry
from foxmw.monitor.series import MAX_DOMAINS, MAX_VALUES
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.monitor.support import context_for, page_events, scrape


def after_fetching(requests, *layers, script=None, **options):
    """The samples once the requests, sent together, have ended."""
    metrics, clock = Metrics(0, **options), FakeClock()

    async def main():
        async with Client(Chain(metrics, *layers), ScriptedFetcher(script), clock=clock) as client:
            await asyncio.gather(*map(client.fetch, requests), return_exceptions=True)
            return scrape(metrics.url)

    return clock.run(main())


@pytest.fixture
def opened():
    layers = []

    def open_layer(port=0, context=None, **options):
        layers.append(Metrics(port, **options))
        layers[-1].open(context or context_for())
        return layers[-1]

    yield open_layer
    for layer in layers:
        asyncio.run(layer.close())


def after(layer, events):
    for event in events:
        layer.context.events.emit(event)
    return scrape(layer.url)


def port_of(layer):
    return int(layer.url.split(":")[2].split("/")[0])


def test_every_response_off_the_wire_counts_and_so_does_every_error():
    script = {"/": reply(302, headers={"Location": "/b"}), "/b": [reply(500), TimeoutError(), reply()]}
    samples = after_fetching(["http://a.test/"], Redirect(), Retry(), script=script, namespace="shop")
    assert [samples["shop_requests_total", "a.test", status] for status in ("302", "500", "200")] == [1, 1, 1]
    assert samples["shop_errors_total", "a.test", "timeout"] == 1
    assert samples["shop_retries_total", "a.test", "500 Internal Server Error"] == 1
    assert samples["shop_requests_in_flight", "a.test"] == 0


def test_the_duration_is_wire_time_and_waits_are_counted_apart():
    samples = after_fetching(["http://a.test/"] * 2, RateLimit(0.1), script={"/": reply(delay=0.3)})
    assert samples["foxmw_request_duration_seconds_sum", "a.test"] == pytest.approx(0.6)
    buckets = [samples["foxmw_request_duration_seconds_bucket", "a.test", le] for le in ("0.25", "0.5", "+Inf")]
    assert buckets == [0, 2, 2]
    assert samples["foxmw_wait_seconds_total", "a.test", "rate", "acquired"] == pytest.approx(10)
    assert samples["foxmw_rate_limit", "a.test"] == pytest.approx(0.1)


def test_a_wait_past_its_budget_has_its_own_outcome():
    samples = after_fetching(["http://a.test/"] * 3, RateLimit(0.1, max_wait=1))
    assert samples["foxmw_waits_total", "a.test", "rate", "budget_exceeded"] == 2
    assert samples["foxmw_failures_total", "a.test", "quota_exhausted"] == 2


def test_a_request_that_skips_metrics_is_not_counted_but_its_twin_is():
    skipping = Request("http://a.test/", meta={"foxmw": {"skip": ["metrics"]}})
    samples = after_fetching([skipping, "http://a.test/"], script={"/": reply(delay=1)})
    assert samples["foxmw_requests_total", "a.test", "200"] == 1
    assert samples["foxmw_requests_in_flight", "a.test"] == 0


def test_skips_blocks_and_holds_are_counted(opened):
    samples = after(
        opened(),
        [
            Event("skip", "a.test", reason="duplicate", count=7),
            Event("block", "a.test", reason="cloudflare"),
            Event("retry-after", "a.test", seconds=3),
        ],
    )
    assert samples["foxmw_skips_total", "a.test", "duplicate"] == 7
    assert samples["foxmw_blocks_total", "a.test", "cloudflare"] == samples["foxmw_holds_total", "a.test"] == 1


def test_the_degraded_gauge_follows_the_limiter(opened):
    layer = opened()
    assert scrape(layer.url)["foxmw_limiter_degraded",] == 0
    assert after(layer, [Event("degraded", reason="local")])["foxmw_limiter_degraded",] == 1
    samples = after(layer, [Event("degraded", reason="recovered")])
    assert (samples["foxmw_limiter_degraded",], samples["foxmw_limiter_transitions_total", "local"]) == (0, 1)


def test_label_values_are_bounded_and_no_count_is_lost(opened):
    events = [event for n in range(2000) for event in page_events(f"{n}.test", 100 + n % 900)]
    samples = after(opened(), events + [Event("retry", "0.test", reason=f"try {n}") for n in range(2000)])
    for name in ("foxmw_requests_total", "foxmw_retries_total"):
        series = {key[1:]: value for key, value in samples.items() if key[0] == name}
        domains, values = map(set, zip(*series, strict=True))
        assert len(domains) <= MAX_DOMAINS + 1 and len(values) <= MAX_VALUES + 1
        assert sum(series.values()) == 2000


def test_a_configured_domain_keeps_a_label_however_late_it_comes(opened):
    context = context_for()
    context.config = load_config({"domains": {"shop.test": {"concurrency": {"per_domain": 1}}}})
    hosts = [*(f"{n}.test" for n in range(MAX_DOMAINS + 1)), "www.shop.test"]
    samples = after(opened(context=context), [event for host in hosts for event in page_events(host)])
    assert [samples["foxmw_requests_total", domain, "200"] for domain in ("shop.test", "(other)")] == [1, 1]


def test_a_label_stays_text_and_holds_no_secret(opened):
    samples = after(opened(), [Event("retry", 'a"} 1\nforged{b="', reason="http://a.test/?token=hunter2")])
    assert samples["foxmw_retries_total", r'a"} 1\nforged{b="', "http://a.test/?token=***"] == 1


def test_a_busy_port_gives_a_warning_a_free_port_and_series_of_its_own(opened, caplog):
    caplog.set_level(logging.INFO, "foxmw")
    first = opened()
    second = opened(port_of(first))
    assert f"{port_of(first)} is in use" in caplog.text and second.url in caplog.text
    assert ("foxmw_requests_total", "a.test", "200") in after(first, page_events("a.test"))
    assert ("foxmw_requests_total", "a.test", "200") not in scrape(second.url)


def test_an_address_that_cannot_be_used_stops_the_start(opened):
    with pytest.raises(ConfigError, match=r"monitor\.metrics: cannot listen on :::"):
        opened(host=":::")


def test_closing_frees_the_port_and_waits_for_no_client(opened):
    layer = opened()
    port = port_of(layer)
    with socket.create_connection(("127.0.0.1", port)) as silent:
        scrape(layer.url)
        asyncio.run(layer.close())
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.recv(1)
    assert layer.url is None and port_of(opened(port)) == port


def test_a_disabled_layer_listens_nowhere(opened):
    assert opened(enabled=False).url is None


def test_prometheus_is_imported_only_when_it_is_used():
    program = "import sys, foxmw.middleware; foxmw.middleware.Metrics(); print('prometheus_client' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
