import asyncio
import gc
import threading
import time

import pytest
from scrapy.exceptions import DownloadCancelledError, DownloadFailedError, DownloadTimeoutError

from foxmw.transport import fetcher
from foxmw.transport.connection import Connection
from foxmw.transport.errors import StaleConnection
from tests.support.origin import wait_until
from tests.support.wire import CLOSE, Names, fetching, job_for, ok

SILENCE = []


def run(scenario, **options):
    async def main():
        async with fetching(**options) as fetch:
            await scenario(fetch)

    asyncio.run(main())


def until(condition):
    return asyncio.to_thread(wait_until, condition)


def test_connections_are_reused_and_all_closed_at_the_end(wire):
    server = wire({f"/{n}": ok(b"%d" % n) for n in range(4)})

    async def scenario(fetch):
        for _ in range(5):
            responses = await asyncio.gather(*(fetch(server.url(f"/{n}")) for n in range(4)))
            assert [response.body for response in responses] == [b"0", b"1", b"2", b"3"]

    run(scenario)
    wait_until(lambda: not server.open)
    assert len(server.peers) == 4


@pytest.mark.parametrize(
    ("method", "reply", "stale"), [("GET", CLOSE, True), ("POST", CLOSE, False), ("GET", [b"HTTP/1", CLOSE], False)]
)
def test_a_reused_connection_is_stale_only_if_a_safe_request_got_no_byte(wire, method, reply, stale):
    server = wire({"/drop": reply})

    async def scenario(fetch):
        await fetch(server.url())
        with pytest.raises(DownloadFailedError) as raised:
            await fetch(server.url("/drop"), method=method)
        assert isinstance(raised.value, StaleConnection) == stale

    run(scenario)
    assert (len(server.peers), len(server.requests)) == (1, 2)


def test_the_attempt_after_a_stale_connection_gets_a_new_one(wire):
    server = wire({"/drop": CLOSE})

    async def scenario(fetch):
        job = job_for(server.url("/drop"))
        for stale in (True, False):
            await fetch(server.url())
            with pytest.raises(DownloadFailedError) as raised:
                await fetch(job)
            assert isinstance(raised.value, StaleConnection) == stale

    run(scenario)
    assert len(server.peers) == 3


@pytest.mark.parametrize("loop_sees_it", [False, True])
@pytest.mark.parametrize("late", [b"", ok(b"stale")], ids=["closed", "unread bytes"])
def test_a_connection_that_spoils_while_idle_is_not_reused(wire, late, loop_sees_it):
    idle, spoiled = threading.Event(), threading.Event()

    def spoil(sock):
        idle.wait(20)
        sock.sendall(late) if late else sock.shutdown(1)
        spoiled.set()

    server = wire({"/first": [ok(), spoil]})

    async def scenario(fetch):
        await fetch(server.url("/first"))
        idle.set()
        spoiled.wait(20)
        if loop_sees_it:
            await until(lambda: not server.open)
        assert (await fetch(server.url())).body == b"hello"

    run(scenario)
    assert len(server.peers) == 2


def test_a_connection_near_the_servers_timeout_is_not_reused(wire):
    server = wire({"/": ok(b"", b"Keep-Alive: timeout=1, max=100")})

    async def scenario(fetch):
        await fetch(server.url())
        time.sleep(0.6)  # noqa: ASYNC251 (a busy loop runs no timer)
        await fetch(server.url())
        await until(lambda: not server.open)

    run(scenario)
    assert len(server.peers) == 2


def test_each_request_on_a_connection_has_its_own_deadline(wire):
    server = wire({"/slow": [lambda sock: time.sleep(1.2), ok()], "/never": SILENCE})

    async def scenario(fetch):
        await fetch(server.url(), meta={"download_timeout": 1})
        assert (await fetch(server.url("/slow"))).status == 200
        with pytest.raises(DownloadTimeoutError):
            await asyncio.wait_for(fetch(server.url("/never"), meta={"download_timeout": 0.1}), 10)

    run(scenario)
    assert len(server.peers) == 1


def test_the_longest_idle_connections_make_room_and_leave_nothing_behind(wire, monkeypatch):
    monkeypatch.setattr(fetcher, "MAX_CONNECTIONS", 3)
    server, names = wire(), Names(**{f"h{n}": ["127.0.0.1"] for n in range(50)})

    async def scenario(fetch):
        for n in range(1, 50):
            await fetch(server.url(host="h0.test"))
            await fetch(server.url(host=f"h{n}.test"))
        await until(lambda: server.open == 3)
        gc.collect()
        alive = [each for each in gc.get_objects() if type(each) is Connection]
        assert sum(each.route.peer.port == server.port for each in alive) == 3

    run(scenario, names=names)
    assert len(server.peers) == 50


@pytest.mark.parametrize("secure", [False, True])
def test_cancelling_at_any_step_closes_the_connection(wire, authority, secure, caplog):
    server = wire({"/": SILENCE}, tls=authority.server if secure else None)

    async def scenario(fetch):
        for steps in range(25):
            task = asyncio.create_task(fetch(server.url(host="site.test")))
            for _ in range(steps):
                await asyncio.sleep(0.001)
            if steps == 24:
                await until(lambda: server.requests)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        await until(lambda: not server.open)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    run(scenario, tls=authority.client)
    assert not [record for record in caplog.records if record.name == "asyncio"]


def test_closing_ends_a_request_under_way(wire):
    server = wire({"/": SILENCE})

    async def main():
        async with fetching() as fetch:
            task = asyncio.create_task(fetch(server.url()))
            await until(lambda: server.requests)
        with pytest.raises(DownloadCancelledError):
            await task

    asyncio.run(main())
