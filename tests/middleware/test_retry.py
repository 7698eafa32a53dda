import logging
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy import exceptions as scrapy_errors
from scrapy.settings import Settings
from twisted.internet import error as twisted_errors
from twisted.web.client import RequestNotSent, RequestTransmissionFailed

from foxmw import StatusError
from foxmw.builder import load_config
from foxmw.middleware import Retry
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from foxmw.transport.errors import ConnectTimeout
from tests.support.virtual import fetch_all, intervals

URL, OTHER = "https://shop.test/page", "https://shop.test/other"
NEVER_SENT = [
    scrapy_errors.CannotResolveHostError(),
    scrapy_errors.DownloadConnectionRefusedError(),
    ConnectTimeout(),
    ConnectionRefusedError(),
    twisted_errors.NoRouteError(),
    RequestNotSent(),
]
PERHAPS_SENT = [
    scrapy_errors.DownloadFailedError(),
    scrapy_errors.DownloadTimeoutError(),
    scrapy_errors.ResponseDataLossError(),
    scrapy_errors.DecompressionError(),
    ConnectionResetError(),
    TimeoutError(),
    twisted_errors.ConnectionLost(),
    twisted_errors.TimeoutError(),
    RequestTransmissionFailed([]),
]


def run(layer, steps, request=URL, **options):
    """How a request ends, and the fetcher."""
    fetcher = ScriptedFetcher({"/page": steps})
    return fetch_all(layer, fetcher, [request], **options)[0], fetcher


def attempts(layer, step, method="GET", **meta):
    return len(run(layer, step, Request(URL, method=method, meta=meta))[1].urls)


def test_the_backoff_doubles_give_or_take_a_quarter_up_to_max_delay():
    _, fetcher = run(Retry(8, 1, max_delay=20), reply(500))
    ratios = [gap / 2**n for n, gap in enumerate(intervals(fetcher.times)[:5])]
    assert all(0.75 <= ratio <= 1.25 for ratio in ratios) and len(set(ratios)) == 5
    assert intervals(fetcher.times)[5:] == pytest.approx([20] * 3)


def test_a_retry_carries_scrapys_count_and_priority():
    response, fetcher = run(Retry(), [reply(502), OSError(), reply()])
    assert response.status == 200 and response.meta["retry_times"] == 2
    assert [request.priority for request in fetcher.requests] == [0, -1, -2]
    _, fetcher = run(Retry(1), reply(500), Request(URL, meta={"priority_adjust": 5}))
    assert fetcher.requests[1].priority == 5


def test_the_last_status_is_raised_with_the_start_of_its_body():
    error, _ = run(Retry(1), [reply(500), reply(503, "x" * 5000)])
    assert isinstance(error, StatusError) and (error.status, error.body) == (503, b"x" * 2048)


def test_the_last_error_is_raised_as_it_is():
    last = TimeoutError()
    assert run(Retry(1), [OSError(), last])[0] is last


@pytest.mark.parametrize("status", [200, 301, 400, 401, 404, 501])
def test_other_statuses_are_ordinary_responses(status):
    response, fetcher = run(Retry(), reply(status))
    assert response.status == status and len(fetcher.urls) == 1


@pytest.mark.parametrize("error", NEVER_SENT + PERHAPS_SENT, ids=lambda error: type(error).__name__)
def test_a_network_error_is_retried_but_for_a_post_only_if_nothing_was_sent(error):
    assert attempts(Retry(), error) == 4
    assert attempts(Retry(), error, "POST") == (4 if error in NEVER_SENT else 1)


@pytest.mark.parametrize(
    "error", [ValueError("connection timeout"), scrapy_errors.DownloadCancelledError(), scrapy_errors.IgnoreRequest()]
)
def test_errors_count_by_type_and_never_by_message(error):
    assert attempts(Retry(), error) == 1


@pytest.mark.parametrize("status", [403, 407, 408, 429, 500, 502, 503, 504, 522, 524])
def test_a_status_is_retried_but_for_a_post_only_if_the_server_did_not_act(status):
    assert attempts(Retry(), reply(status), "PUT") == 4
    assert attempts(Retry(), reply(status), "POST") == (4 if status < 500 else 1)


def test_methods_replaces_the_idempotent_ones():
    assert [attempts(Retry(methods=["post"]), reply(500), method) for method in ("POST", "GET")] == [4, 1]


@pytest.mark.parametrize(
    ("meta", "expected"),
    [
        ({"dont_retry": True}, 1),
        ({"max_retry_times": 0}, 1),
        ({"max_retry_times": 5}, 6),
        ({"max_retry_times": None}, 4),
        ({"retry_times": 2}, 2),
        ({"foxmw": {"skip": ["retry"]}}, 1),
    ],
)
@pytest.mark.parametrize("step", [reply(500), OSError()], ids=["status", "error"])
def test_meta_keys_keep_their_meaning(meta, expected, step):
    assert attempts(Retry(), step, **meta) == expected


def test_a_failing_status_is_raised_even_if_it_may_not_be_retried():
    for request in (Request(URL, meta={"dont_retry": True}), Request(URL, method="POST")):
        assert isinstance(run(Retry(), reply(500), request)[0], StatusError)


@pytest.mark.parametrize("meta", [{"handle_httpstatus_list": [403, 407, 500]}, {"handle_httpstatus_all": True}])
def test_only_a_403_or_407_is_left_to_a_spider_that_handles_it(meta):
    assert [attempts(Retry(), reply(status), **meta) for status in (403, 407, 500)] == [1, 1, 4]


@pytest.mark.parametrize("status", [403, 429, 500, 503])
@pytest.mark.parametrize(("value", "wait"), [("7", 7), ("Tue, 14 Nov 2023 22:13:40 GMT", 20), ("86400", 60)])
def test_a_retry_never_comes_before_retry_after_as_capped(status, value, wait):
    steps = [reply(status, headers={"Retry-After": value}), reply()]
    _, fetcher = run(Retry(max_delay=1, max_retry_after=60), steps, clock=FakeClock(wall=1_700_000_000))
    assert intervals(fetcher.times) == pytest.approx([wait])


def test_retry_after_does_not_shorten_the_backoff():
    assert intervals(run(Retry(1, 8), reply(503, headers={"Retry-After": "1"}))[1].times)[0] >= 6


def test_a_hold_status_stops_its_whole_host_and_no_other():
    fetcher = ScriptedFetcher({"/page": reply(403)})
    fetch_all(Retry(0, hold={403: "5m"}), fetcher, [URL, "https://else.test/", OTHER])
    assert fetcher.times == pytest.approx([0, 0, 300])


def is_busy(response):
    return {"busy": True, "final": False}.get(response.text) if response.meta["asks"] else None


@pytest.mark.parametrize(
    ("step", "expected"), [(reply(200, "busy"), 4), (reply(500, "final"), 1), (reply(500), 4), (reply(), 1)]
)
@pytest.mark.parametrize("when", [is_busy, f"{__name__}.is_busy"], ids=["function", "path"])
def test_when_retries_vetoes_or_leaves_it_to_statuses(step, expected, when):
    assert attempts(Retry(when=when), step, asks=True) == expected


@pytest.mark.parametrize(("max_retries", "expected"), [(1, 7), (0, 1)])
def test_a_free_retry_is_not_counted_unless_retries_are_off(max_retries, expected):
    async def excuse(job, fetch):
        try:
            return await fetch(job)
        finally:
            if job.diagnosis:
                job.diagnosis.free = True

    assert attempts([Retry(max_retries), excuse], [reply(500), OSError()] * 3 + [reply()]) == expected


@pytest.mark.parametrize("status", [429, 503])
def test_a_lone_failing_page_gets_its_ordinary_retries(status):
    fetcher = ScriptedFetcher({"/page": reply(status, delay=0.1)})
    fetch_all(Retry(), fetcher, [OTHER, URL])
    assert fetcher.urls.count(URL) == 4


@pytest.mark.parametrize("step", [reply(), reply(500), reply(429), *NEVER_SENT[:1], OSError(), ValueError()])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_hides_foretells_each_follow_up(step, method):
    layer, foretold, stock = Retry(2), [], SimpleNamespace(retry_http_codes=range(1000))

    async def ask(job, fetch):
        try:
            outcome = await fetch(job)
        except Exception as error:
            foretold.append(layer.hides(job, error, stock))
            raise
        foretold.append(layer.hides(job, outcome, stock))
        return outcome

    sent = attempts([layer, ask], step, method)
    assert foretold == [True] * (sent - 1) + [False]


def test_retries_and_giving_up_are_told_without_secrets(caplog):
    told = []
    with caplog.at_level(logging.DEBUG, "foxmw.retry_policy"):
        request = Request(f"{URL}?token=hush", meta={"give_up_log_level": "WARNING"})
        run(Retry(1), reply(500), request, events={"retry": told.append, "gave-up": told.append})
    assert [(event.kind, event.reason) for event in told] == [
        ("retry", "500 Internal Server Error"),
        ("gave-up", "500 Internal Server Error"),
    ]
    assert [record.levelname for record in caplog.records if "Gave up" in record.message] == ["WARNING"]
    assert "hush" not in caplog.text


def test_a_project_that_lists_403_gets_its_many_retries_quickly_even_if_the_spider_handles_it():
    class Project(Retry):
        def open(self, context):
            context.settings.setdict(settings)
            super().open(context)

    settings = Settings({"RETRY_TIMES": 10, "RETRY_HTTP_CODES": [403]})
    config = load_config({}, settings=settings)
    layer, fetcher = Project.from_config(config), ScriptedFetcher(default=reply(403))
    fetch_all(layer, fetcher, [Request("https://shop.test/", meta={"handle_httpstatus_list": [403]})])
    assert len(fetcher.times) == 11 and fetcher.times[-1] < 20
    assert config.middleware.block_detector.max_retries == 10
