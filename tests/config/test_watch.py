"""Live edits, in virtual time."""

import asyncio
import logging
from functools import partial

import pytest

from foxmw.builder import load_config
from foxmw.config.watch import watch
from foxmw.testing import FakeClock

LIMITED = "middleware:\n  guard: {deny_hosts: [a.test, b.test]}\n  ratelimit:\n    requests_per_sec: 4\n"


def applied_at(file, edits, load=load_config):
    """When edits are applied, given the text that is written at each time."""
    clock, times = FakeClock(), []
    file.write_text(LIMITED)
    config = load_config(file)

    async def apply(config):
        times.append(clock.now())

    async def main():
        watcher = asyncio.create_task(watch(config, partial(load, file), apply))
        for time, text in edits.items():
            if time:
                await asyncio.sleep(time - clock.now())
            file.write_text(text)
        await asyncio.sleep(30)
        watcher.cancel()

    clock.run(main())
    return times


@pytest.mark.parametrize(
    "text",
    [
        LIMITED.replace("4", "40"),
        LIMITED.replace("requests_per_sec", "requests_per_minute"),
        LIMITED + "    min_delay: 1s\n",
    ],
)
def test_an_edit_applies_within_two_seconds_even_if_it_came_before_the_watcher(tmp_path, text):
    (time,) = applied_at(tmp_path / "foxmw.yaml", {0: text})
    assert time < 2


@pytest.mark.parametrize(
    "text",
    ["", LIMITED[:-3], LIMITED.replace(", b.test", ""), LIMITED + "    enabled: false\n"],
    ids=["empty", "no value", "shorter list", "switched off"],
)
def test_an_edit_that_removes_a_limit_must_stand_for_ten_seconds(tmp_path, text):
    (time,) = applied_at(tmp_path / "foxmw.yaml", {0: text})
    assert 10 < time < 12
    (time,) = applied_at(tmp_path / "foxmw.yaml", {0: text, 8: LIMITED + "\n"})
    assert 8 < time < 10


def test_the_log_names_each_change_and_no_text(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        applied_at(
            tmp_path / "foxmw.yaml", {0: "middleware: {ratelimit: {requests_per_sec: 2}}\nredis: {prefix: hush}"}
        )
    assert "middleware.guard.deny_hosts is removed" in caplog.text
    assert "middleware.ratelimit.requests_per_sec is 2.0" in caplog.text
    assert "redis.prefix is changed" in caplog.text and "hush" not in caplog.text


def test_edits_still_apply_after_one_that_made_a_users_layer_raise(tmp_path, caplog):
    def load(file):
        if "40" in file.read_text():
            raise KeyError("the layer's own")
        return load_config(file)

    (time,) = applied_at(tmp_path / "foxmw.yaml", {0: LIMITED.replace("4", "40"), 5: LIMITED.replace("4", "2")}, load)
    assert 5 < time < 7 and "KeyError" in caplog.text
