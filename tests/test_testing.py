import asyncio
import time

import pytest
from scrapy.http import HtmlResponse

from foxmw import Chain
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.virtual import fetch_all

YEAR = 365 * 86400


def test_the_clock_jumps_to_each_timer_in_turn():
    clock, woke = FakeClock(wall=100), []

    async def sleeper(seconds):
        await asyncio.sleep(seconds)
        woke.append(clock.now())

    async def main():
        await asyncio.gather(*map(sleeper, (YEAR, 0.001, 5)))

    clock.run(main())
    assert woke == pytest.approx([0.001, 5, YEAR]) and clock.wall() == pytest.approx(100 + YEAR)


def test_work_in_a_thread_takes_no_time():
    clock = FakeClock()
    clock.run(asyncio.wait_for(asyncio.to_thread(time.sleep, 0.05), 0.001))
    assert clock.now() == 0


def test_a_wait_that_cannot_end_is_an_error():
    with pytest.raises(RuntimeError, match="Deadlock"):
        FakeClock().run(asyncio.Event().wait())


def test_the_script_answers_by_url_then_path_then_default():
    fetcher = ScriptedFetcher({"https://a.test/x": reply(201), "/x": reply(202), "/": reply(203)}, reply(204))
    urls = ["https://a.test/x", "https://b.test/x?q=1", "https://b.test/x#part", "https://b.test/", "https://a.test/y"]
    assert [each.status for each in fetch_all(Chain(), fetcher, urls)] == [201, 202, 202, 203, 204]
    assert fetcher.urls == urls


def test_a_list_gives_its_steps_in_turn_and_repeats_the_last():
    error = OSError()
    steps = [error, reply(500, delay=2), lambda request: reply(body=request.method)]
    fetcher = ScriptedFetcher({"/": steps})
    first, second, *rest = fetch_all(Chain(), fetcher, ["https://a.test/"] * 4)
    assert first is error and second.status == 500 and [each.text for each in rest] == ["GET", "GET"]
    assert isinstance(second, HtmlResponse) and fetcher.times == [0, 0, 2, 2] and len(steps) == 3
