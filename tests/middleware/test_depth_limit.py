from scrapy import Request

from foxmw import DepthExceeded
from foxmw.middleware import DepthLimit, Redirect, Retry
from foxmw.testing import ScriptedFetcher, reply
from tests.support.virtual import ending, fetch_all


def at(depth, host="shop.test", **meta):
    return Request(f"https://{host}/{depth}", meta={"depth": depth, **meta})


def outcomes(chain, requests):
    return [ending(each) for each in fetch_all(chain, ScriptedFetcher(), requests)]


def test_only_what_is_deeper_than_max_is_skipped():
    assert outcomes(DepthLimit(2), ["https://shop.test/", at(2), at(3)]) == [200, 200, DepthExceeded]


def test_zero_is_no_limit():
    assert outcomes(DepthLimit(0), [at(10**6)]) == [200]


def test_a_request_may_skip_the_limit():
    assert outcomes(DepthLimit(1), [at(5, foxmw={"skip": ["depth_limit"]})]) == [200]


def test_a_domain_has_its_own_limit():
    domains = {"deep.test": {"depth_limit": {"max": 5}}, "free.test": {"depth_limit": {"max": 0}}}
    config = {"middleware": {"depth_limit": {"max": 1}}, "domains": domains}
    requests = [at(2), at(5, "www.deep.test"), at(6, "deep.test"), at(9, "free.test")]
    assert outcomes(config, requests) == [DepthExceeded, 200, DepthExceeded, 200]


def test_redirects_and_retries_add_no_depth():
    fetcher = ScriptedFetcher(default=[reply(500), reply(302, headers={"Location": "/moved"}), reply(503), reply()])
    (response,) = fetch_all([Redirect(), DepthLimit(1), Retry()], fetcher, [at(1)])
    assert response.status == 200 and [request.meta["depth"] for request in fetcher.requests] == [1] * 4
