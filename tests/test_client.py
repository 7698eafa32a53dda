"""The Client in a plain asyncio program, on real sockets."""

import asyncio
import subprocess
import sys

import pytest
from scrapy import Request
from scrapy.exceptions import DownloadCancelledError, DownloadFailedError, DownloadTimeoutError

import foxmw
from foxmw import Client
from foxmw.builder import load_config
from foxmw.transport import WebFetcher
from tests.support.origin import Reply, page, peak_in_flight, redirect, site, text, wait_until
from tests.support.wire import Authority, Names, Wire

LAYERS = {"guard": {"allow_private": ["127.1.0.1"]}, "retry": {"base_delay": "1ms"}}


def run(scenario, client=None, **layers):
    async def main():
        async with Client.from_config({"middleware": {**LAYERS, **layers}, "client": client or {}}) as opened:
            return await scenario(opened)

    return asyncio.run(main())


def test_a_fetch_follows_redirects_and_retries_with_cookies_and_tells_listeners(serve):
    origin = serve(site({"/": redirect("/a", headers=[("Set-Cookie", "k=v")]), "/a": [text("", 500), text("ok")]}))
    events = []

    async def scenario(client):
        for kind in ("response", "redirect", "retry", "done"):
            client.on(kind, lambda event: events.append((event.kind, event.status, event.label)))
        return await client.fetch(Request(origin.url(), meta={"foxmw": {"label": "mine"}}))

    assert run(scenario).text == "ok"
    assert [hit.headers.get("cookie") for hit in origin.hits] == [None, "k=v", "k=v"]
    assert origin.hits[0].headers["user-agent"].startswith("foxmw/")
    steps = [
        ("response", 302),
        ("redirect", 302),
        ("response", 500),
        ("retry", 500),
        ("response", 200),
        ("done", 200),
    ]
    assert events == [(*step, "mine") for step in steps]


def test_only_a_status_with_no_retry_left_raises(serve):
    origin = serve(site({"/gone": text("gone", 404), "/down": text("x" * 5000, 500)}))
    assert run(lambda client: client.fetch(origin.url("/gone"))).status == 404
    with pytest.raises(foxmw.StatusError) as raised:
        run(lambda client: client.fetch(origin.url("/down")))
    assert (raised.value.status, len(raised.value.body), len(origin.seen("/down"))) == (500, 2048, 4)


@pytest.mark.parametrize(("method", "sent"), [("GET", 4), ("POST", 1)])
def test_a_post_that_may_have_been_acted_on_is_not_sent_again(serve, method, sent):
    origin = serve(lambda hit: Reply(drop=True))
    with pytest.raises(DownloadFailedError):
        run(lambda client: client.fetch(Request(origin.url(), method=method)))
    assert len(origin.hits) == sent


def test_a_post_that_never_left_is_tried_again():
    server = Wire(tls=Authority().server, host="127.1.0.1")
    with server, pytest.raises(DownloadFailedError, match="certificate verify failed"):
        run(lambda client: client.fetch(Request(server.url(), method="POST")))
    assert (len(server.peers), server.requests) == (4, [])


def test_private_addresses_are_refused_by_name_and_after_a_redirect(serve):
    origin = serve(lambda hit: redirect(origin.url(host=1).replace("127.1.0.2", "inner.test")), hosts=2)

    async def main():
        fetcher = WebFetcher(load_config({}).client, resolver=Names(inner=["127.1.0.2"]))
        async with Client.from_config({"middleware": LAYERS}, fetcher) as client:
            for url in (origin.url(), origin.url(host=1)):
                with pytest.raises(foxmw.PrivateAddress):
                    await client.fetch(url)
        await fetcher.close()

    asyncio.run(main())
    assert [hit.host for hit in origin.hits] == ["127.1.0.1"]


def test_the_limits_of_time_and_size_come_from_the_config(serve):
    origin = serve(site({"/slow": page(delay=30), "/large": page(kb=20)}))
    with pytest.raises(DownloadTimeoutError) as raised:
        run(lambda client: client.fetch(origin.url("/slow")), {"timeout": "200ms"}, retry={"enabled": False})
    assert foxmw.classify(raised.value) == "timeout"
    with pytest.raises(DownloadCancelledError, match="max size"):
        run(lambda client: client.fetch(origin.url("/large")), {"max_size": "10KB"})
    assert len(origin.seen("/large")) == 1


def test_many_tasks_share_a_hosts_limit(serve):
    origin = serve(lambda hit: page(delay=0.02))
    responses = run(lambda client: asyncio.gather(*(client.fetch(origin.url()) for _ in range(20))))
    assert len(responses) == len(origin.hits) == 20 and peak_in_flight(origin.hits) <= 2


def test_cancelling_frees_the_hosts_slot_and_the_connection():
    async def scenario(client):
        sent, waiting = (asyncio.create_task(client.fetch(server.url("/never"))) for _ in range(2))
        await asyncio.to_thread(wait_until, lambda: server.requests)
        waiting.cancel()
        sent.cancel()
        await asyncio.to_thread(wait_until, lambda: not server.open)
        return await asyncio.wait_for(client.fetch(server.url()), 20)

    with Wire({"/never": []}, host="127.1.0.1") as server:
        assert run(scenario, concurrency={"per_domain": 1}).body == b"hello"
    assert len(server.requests) == 2


def test_the_callers_request_is_left_as_it_was(serve):
    origin = serve(site({}))
    request = Request(origin.url())

    async def scenario(client):
        await client.fetch(request)
        await client.fetch(origin.url())
        with pytest.raises(foxmw.Duplicate):
            await client.fetch(request)

    run(scenario)
    assert not request.headers and not request.meta and len(origin.hits) == 2


def test_a_client_that_is_not_open_says_how_to_open_it(serve):
    with pytest.raises(RuntimeError, match="async with"):
        asyncio.run(Client().fetch(serve(site({})).url()))


def test_a_program_needs_no_reactor_and_ends_without_a_warning(serve, tmp_path):
    program = f"""
import asyncio, sys, foxmw
async def main():
    async with foxmw.Client.from_config({{"middleware": {LAYERS}}}) as client:
        response = await client.fetch({serve(site({})).url()!r})
        print(response.status, "twisted.internet.reactor" in sys.modules)
asyncio.run(main())
"""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert (done.stdout, done.stderr) == ("200 False\n", "")
