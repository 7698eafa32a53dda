import asyncio

import pytest

from foxmw.errors import StateError
from foxmw.middleware.deltafetch.buffer import TICK, MarkBuffer
from foxmw.middleware.deltafetch.mark import Mark
from foxmw.middleware.deltafetch.stores.memory import Memory, MemoryStore
from foxmw.testing import FakeClock

MARK = Mark(1.0, True)


class SlowStore:
    """A memory store whose calls take 10 ms, are recorded, and fail if they are among those `down`."""

    def __init__(self, memory):
        self.store, self.calls, self.down = MemoryStore(memory), [], ()

    def __getattr__(self, name):
        async def call(*args):
            self.calls.append(name)
            await asyncio.sleep(0.01)
            if name in self.down:
                raise StateError("Cannot use the store")
            return await getattr(self.store, name)(*args)

        return call


@pytest.fixture
def memory():
    return Memory()


@pytest.fixture
def run(memory):
    async def main(scenario, at_once=False, **options):
        store = SlowStore(memory)
        buffer = MarkBuffer(store, "s", at_once=at_once, **options)
        await scenario(buffer, store)
        await buffer.close()
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    return lambda scenario, **options: FakeClock().run(main(scenario, **options))


def test_look_ups_of_one_turn_share_a_trip_and_a_canceled_one_harms_no_other(run, memory):
    memory.marks["s"][b"1"] = MARK.pack()

    async def scenario(buffer, store):
        answers = [buffer.find(key) for key in (b"1", b"1", b"2", b"1")]
        answers[0].cancel()
        assert await asyncio.gather(*answers[1:]) == [MARK, None, MARK]
        assert store.calls.count("get") == 1

    run(scenario)


def test_an_empty_store_is_not_asked_until_another_process_fills_it(run, memory):
    async def scenario(buffer, store):
        assert await buffer.find(b"1") is None
        assert not buffer.has_marks and "get" not in store.calls
        memory.marks["s"][b"1"] = MARK.pack()
        memory.listings["s"].add("parse")
        await asyncio.sleep(1.5 * TICK)
        assert await buffer.find(b"1") == MARK and buffer.listings == {"parse"}

    run(scenario)


def test_marks_move_to_the_store_but_only_listings_outlive_a_run_without_a_commit(run, memory):
    async def scenario(buffer, store):
        buffer.add(b"1", MARK)
        await asyncio.sleep(100)
        assert store.calls.count("stage") == 1
        buffer.add_listing("parse")

    run(scenario)
    assert not memory.marks["s"] and memory.listings["s"] == {"parse"}


@pytest.mark.parametrize("period", [0.2, 2.5, 60])
def test_each_checkpoint_makes_marks_final(run, memory, period):
    async def scenario(buffer, _):
        buffer.add(b"1", MARK)
        await asyncio.sleep(period - 0.05)
        assert not memory.marks["s"]
        await asyncio.sleep(0.1)
        buffer.add(b"2", MARK)
        assert list(memory.marks["s"]) == [b"1"]
        await asyncio.sleep(period)
        assert list(memory.marks["s"]) == [b"1", b"2"]

    run(scenario, checkpoint=period)


def test_a_store_that_is_down_knows_no_page_is_logged_once_and_comes_back(run, memory, caplog):
    memory.marks["s"][b"1"] = MARK.pack()

    async def scenario(buffer, store):
        store.down = ("summary", "get", "stage", "add_listings", "commit")
        assert await buffer.find(b"1") is None and not buffer.has_marks
        buffer.add_listing("parse")
        await asyncio.sleep(10 * TICK)
        with pytest.raises(StateError):
            await buffer.commit()
        store.down = ()
        await asyncio.sleep(2 * TICK)
        assert await buffer.find(b"1") == MARK and memory.listings["s"] == {"parse"}

    run(scenario)
    assert caplog.text.count("Cannot use the store") == 1


def test_a_store_that_is_full_is_still_read(run, memory):
    memory.marks["s"][b"1"] = MARK.pack()

    async def scenario(buffer, store):
        store.down = ("stage",)
        buffer.add(b"2", MARK)
        await asyncio.sleep(1.5 * TICK)
        assert await buffer.find(b"1") == MARK

    run(scenario)


def test_a_page_is_kept_in_one_call_unless_its_caller_gave_up(run):
    async def scenario(buffer, store):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(buffer.save({b"1": MARK}), 0.005)
        assert await buffer.find(b"1") is None
        store.calls.clear()
        await buffer.save({b"1": MARK})
        assert store.calls == ["put"]
        assert await buffer.find(b"1") == MARK

    run(scenario, at_once=True)
