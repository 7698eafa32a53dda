from itertools import permutations

import pytest
from scrapy import Request

from foxmw import Cause, FollowUp, Job
from foxmw.limits import Host
from foxmw.testing import ScriptedFetcher, reply
from foxmw.urls import origin_of
from tests.support.virtual import fetch_all

URL = "https://shop.test/"


def new_job(**fields):
    return Job(Request(URL, **fields), origin_of(URL), Host("shop.test"))


@pytest.mark.parametrize("causes", list(permutations(Cause, 2)))
def test_an_attempt_has_one_follow_up_and_the_greater_cause_wins(causes):
    job = new_job()
    for cause in causes:
        job.follow(FollowUp(job.again(), cause))
    assert job.follow_up.cause is max(causes)


def test_only_again_passes_the_duplicate_filter():
    job = new_job(meta={"mine": 1})
    assert job.again().meta == {"mine": 1, "skip_dupefilter_once": True} and not job.again().dont_filter
    assert job.copy().meta == job.request.meta == {"mine": 1}


def test_a_layers_changes_to_the_headers_last_for_one_attempt():
    async def edit(job, fetch):
        headers = job.request.headers
        seen.append({name: headers.getlist(name)[:] for name in ("Added", "Grown", "Removed")})
        headers["Added"] = "new"
        headers.appendlist("Grown", "more")
        del headers["Removed"]
        response = await fetch(job)
        if response.status == 500:
            job.follow(FollowUp(job.again(), Cause.RETRY, delay=3))
        return response

    seen, fetcher = [], ScriptedFetcher(default=[reply(500), reply()])
    fetch_all(edit, fetcher, [Request(URL, headers={"Grown": "one", "Removed": "here"})])
    assert seen == [{"Added": [], "Grown": [b"one"], "Removed": [b"here"]}] * 2
    assert fetcher.times == pytest.approx([0, 3])


@pytest.mark.parametrize(("answers", "attempts"), [(OSError, 2), (TimeoutError, 1), (None, 1)])
def test_a_follow_up_answers_only_the_error_that_it_names(answers, attempts):
    async def once_more(job, fetch):
        if not fetcher.urls:
            job.follow(FollowUp(job.again(), Cause.RETRY, error=answers))
        return await fetch(job)

    fetcher = ScriptedFetcher(default=[OSError(), reply()])
    fetch_all(once_more, fetcher, [URL])
    assert len(fetcher.urls) == attempts


def test_a_lane_holds_no_key_in_the_clear():
    lanes = [new_job(meta={"foxmw": {"scope": "api", "key": key}}).lane for key in ("hush", "hush", "other")]
    assert lanes[0] == lanes[1] != lanes[2] and "hush" not in repr(lanes)
