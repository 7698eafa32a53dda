"""The contract, which every store keeps."""

import asyncio
from contextlib import AsyncExitStack
from random import Random

import pytest

from foxmw.config.schema import Config
from foxmw.middleware.deltafetch.stores import open_store, sqlite
from foxmw.middleware.deltafetch.stores.memory import Memory

ODD_NAMES = ["a", "A", "a:b", "../a", "a*", "'); DROP TABLE marks; --", "паук", "1", "01", ""]


@pytest.fixture(params=["memory", "sqlite", "redis"])
def run(request, tmp_path):
    """Runs `scenario(ours, theirs)` on two stores that share their marks."""
    redis = {"url": request.getfixturevalue("redis").url, "prefix": "[p]*"} if request.param == "redis" else {}
    config, memory = Config(state_dir=tmp_path / "state", redis=redis), Memory()

    async def main(scenario):
        async with AsyncExitStack() as stack:
            stores = [open_store(request.param, config.state_dir, config.redis, memory) for _ in range(2)]
            for store in stores:
                stack.push_async_callback(store.close)
            return await scenario(*stores)

    return lambda scenario: asyncio.run(main(scenario))


def test_a_mark_counts_only_once_it_is_committed(run):
    async def scenario(ours, theirs):
        await ours.stage("s", {b"key": b"mark"})
        await theirs.commit("s")
        for store in (ours, theirs):
            assert await store.get("s", [b"key"]) == {} and not (await store.summary("s")).has_marks
        await ours.commit("s")
        assert await theirs.get("s", [b"key", b"other", b"key"]) == {b"key": b"mark"}
        assert (await theirs.summary("s")).has_marks

    run(scenario)


def test_closing_drops_pending_marks_and_keeps_the_rest(run):
    async def first(ours, _):
        await ours.put("s", {b"final": b"1"})
        await ours.stage("s", {b"pending": b"2"})
        await ours.add_listings("s", ["parse", "Rule(x)"])

    async def second(ours, _):
        await ours.commit("s")
        return await ours.get("s", [b"final", b"pending"]), (await ours.summary("s")).listings

    run(first)
    assert run(second) == ({b"final": b"1"}, {"parse", "Rule(x)"})


def test_the_latest_mark_wins_and_none_is_committed_twice(run):
    async def scenario(ours, theirs):
        await ours.stage("s", {b"key": b"1"})
        await ours.stage("s", {b"key": b"2"})
        await ours.commit("s")
        assert await theirs.get("s", [b"key"]) == {b"key": b"2"}
        await theirs.put("s", {b"key": b""})
        await ours.commit("s")
        assert await ours.get("s", [b"key"]) == {b"key": b""}

    run(scenario)


def test_spiders_are_apart_whatever_their_names(run):
    async def scenario(ours, theirs):
        for name in ODD_NAMES:
            await ours.put(name, {b"key": name.encode()})
            await ours.add_listings(name, [name])
        await ours.clear("a*")
        assert await theirs.summary("a*") == (False, set())
        left = [name for name in ODD_NAMES if name != "a*"]
        assert await theirs.counts() == dict.fromkeys(left, 1)
        for name in left:
            assert await theirs.get(name, [b"key"]) == {b"key": name.encode()}
            assert (await theirs.summary(name)).listings == {name}

    run(scenario)


@pytest.mark.parametrize("prefix", [b"*", b"[a-z]", b"\\", b"?\x00\xff"])
def test_forgetting_takes_exactly_the_keys_with_the_prefix(run, prefix):
    async def scenario(ours, theirs):
        marks = {prefix + b"\x00": b"1", prefix + b"\xff" * 8: b"2", b"a\x00\xff": b"3"}
        await ours.stage("s", marks)
        await ours.commit("s")
        await ours.put("other", marks)
        assert sorted(await theirs.forget("s", prefix)) == [b"1", b"2"]
        assert await ours.counts() == {"s": 1, "other": 3}

    run(scenario)


def test_many_marks_of_any_bytes_come_back(run):
    random = Random(1)
    marks = {random.randbytes(24): random.randbytes(12) for _ in range(2 * sqlite.ROWS_A_COMMIT + 1)}

    async def scenario(ours, theirs):
        await ours.stage("s", marks)
        await ours.commit("s")
        return await theirs.get("s", list(marks))

    assert run(scenario) == marks
