"""Connecting to Redis, and what foxmw keeps in it."""

import asyncio
import contextlib
import json
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from redis import Redis, RedisError

from foxmw.clock import Clock
from foxmw.errors import ConfigError, StateError
from foxmw.events import Events
from foxmw.limits import Limit
from foxmw.pacing.backend import Outcome, Pace, Permit, Wait
from foxmw.pacing.limiter import open_limiter
from foxmw.pacing.shared import redis as redis_module
from foxmw.pacing.shared.redis import LAYOUT, RedisBackend
from foxmw.state import redis_client
from tests.support.fleet import Wire, redis_config, script_calls
from tests.support.redis_server import RedisServer

HOST = Limit("a.example")


@pytest.fixture
def control(redis):
    with Redis.from_url(redis.url) as client:
        yield client


@contextlib.contextmanager
def running(server):
    server.start()
    try:
        yield server
    finally:
        server.stop()


def run(url, check, workers=1):
    async def main():
        backends = [RedisBackend(redis_config(url), Clock()) for _ in range(workers)]
        try:
            return await check(*backends)
        finally:
            for backend in backends:
                await backend.close()

    return asyncio.run(main())


def first_answer(url):
    async def main():
        # A crawl opens its limiter while the event loop runs.
        limiter = open_limiter(redis_config(url), Clock(), Events())
        answer = await limiter.admit([HOST], 0, 0.0)
        await limiter.close()
        return answer

    return asyncio.run(main())


def refusal(url, error=StateError):
    with pytest.raises(error) as caught:
        first_answer(url)
    return "".join(traceback.format_exception(caught.value, limit=0))


def test_a_password_comes_by_url_and_is_never_shown(tmp_path):
    with running(RedisServer(tmp_path, "--requirepass", "hunter/2")) as server:
        assert isinstance(first_answer(server.url.replace("//", "//:hunter%2F2@")), Permit)
        wrong = refusal(server.url.replace("//", "//:hunter3@"))
        unescaped = refusal(server.url.replace("//", "//:hunter/2@"), ConfigError)
    down = refusal(server.url.replace("//", "//:hunter%2F2@"))
    assert all(f"127.0.0.1:{server.port}" in text for text in (wrong, down))
    assert "percent-encoded" in unescaped and "hunter" not in wrong + unescaped + down


def test_tls_comes_by_url_and_is_verified(tmp_path):
    authority, server = trustme.CA(), RedisServer(tmp_path)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    options = f"--port 0 --tls-port {server.port} --tls-auth-clients no"
    server.arguments = f"{options} --tls-cert-file server.pem --tls-key-file server.pem".split()
    url = server.url.replace("redis:", "rediss:")
    with running(server):
        assert isinstance(first_answer(f"{url}?ssl_ca_certs={tmp_path / 'ca.pem'}"), Permit)
        assert "certificate" in refusal(url)


@pytest.mark.parametrize("database", ["0", "1"])
def test_a_cluster_is_refused(tmp_path, database):
    bus = str(RedisServer(tmp_path).port)
    with running(RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", bus)) as server:
        assert "Redis Cluster, which is not supported" in refusal(server.url[:-1] + database)


def test_a_bad_url_or_an_account_without_scripts_stops_the_start(redis, control):
    assert "expected a URL" in refusal("redis://127.0.0.1:port", ConfigError)
    assert "colour" in refusal(f"{redis.url}?colour=red", ConfigError)
    control.execute_command("ACL SETUSER default -@scripting")
    assert "evalsha" in refusal(redis.url)


@pytest.mark.parametrize(
    "options", ["decode_responses=True", "encoding=utf-16", "protocol=3", "retry_on_timeout=1&timeout=3"]
)
def test_options_that_other_clients_put_in_the_url_do_no_harm(redis, options):
    assert isinstance(first_answer(f"{redis.url}?{options}"), Permit)


def test_a_replica_stops_the_start(redis, control, refusing):
    control.replicaof("127.0.0.1", urlsplit(refusing).port)
    assert "must name the primary" in refusal(redis.url)


def test_after_a_failover_both_the_limiter_and_plain_clients_reach_the_new_primary(redis, control, tmp_path):
    async def main(new):
        async with Wire(redis) as wire:
            config = redis_config(wire.url, cooldown=0.2)
            limiter = await asyncio.to_thread(open_limiter, config, Clock(), Events())
            client = redis_client.connect(config.redis)
            await client.set("key", 1)
            await limiter.admit([HOST], 0, 0.0)
            wire.redis = new
            control.replicaof("127.0.0.1", new.port)
            with pytest.raises(RedisError, match="has become a replica"):
                await client.set("key", 2)
            assert await client.set("key", 3)
            async with asyncio.timeout(10):
                while isinstance(answer := await limiter.admit([HOST], 0, 0.0), Wait):  # noqa: ASYNC110
                    await asyncio.sleep(answer.ask_in)
            await asyncio.gather(limiter.close(), client.aclose())

    with running(RedisServer(tmp_path)) as new:
        asyncio.run(main(new))


def test_a_worker_is_known_once_all_others_have_heard_from_redis(redis):
    async def check(first, second):
        known = []
        for backend in first, second, first, second:
            await backend.admit([HOST], 0, 0.0)
            known.append(backend.membership.known)
        assert known == [True, False, True, True]

    run(redis.url, check, 2)


def test_a_page_costs_one_call_to_admit_and_one_to_release(redis, control):
    async def check(backend):
        limits = [Limit("a.example", concurrency=2, rate=100, burst=20), Limit("scope:s", quota=99, window=9)]
        for pages in 1, 10:
            control.config_resetstat()
            for _ in range(pages):
                await backend.release(await backend.admit(limits, 0, 0.0), Outcome(served=True))
        assert script_calls(control) == 20

    run(redis.url, check)


def test_any_number_of_hosts_share_one_connection(redis, control):
    async def check(backend):
        answers = await asyncio.gather(*(backend.admit([Limit(f"{n}.example")], 0, 0.0) for n in range(300)))
        assert all(isinstance(answer, Permit) for answer in answers) and len(control.client_list()) == 2

    run(redis.url, check)


def test_every_key_expires_but_not_while_it_binds(redis, control):
    async def check(backend):
        await backend.admit([HOST], 0, 0.0)
        await backend.admit([Limit("quota", quota=5, window=7200), Limit("rate", rate=1 / 900, burst=1)], 0, 0)
        await backend.hold("held", 5000)
        await backend.hold("paced", 0, Pace(1, 1.0))
        return {key.decode().removeprefix(f"foxmw:pacing:{LAYOUT}:"): control.ttl(key) for key in control.scan_iter()}

    lives = run(redis.url, check)
    least = {"budget:a.example": 60, "sends:quota": 7200, "budget:rate": 900, "budget:held": 5000}
    assert all(0 < life < 7300 for life in lives.values()) and lives["budget:paced"] > 500
    assert all(lives[key] > seconds - 9 for key, seconds in least.items())


def test_state_in_the_stored_layout_is_still_read(redis, control):
    fixture = json.loads((Path(__file__).parents[1] / "fixtures" / f"pacing_v{LAYOUT}.json").read_text())
    control.set(fixture["key"], bytes.fromhex(fixture["value"]))
    permit = run(redis.url, lambda backend: backend.admit([HOST], 0, 0.0))
    assert (permit.number, permit.pace) == (2, Pace(3, 0.25, 4, "notes"))


def test_a_lease_lasts_only_while_it_is_renewed(redis, monkeypatch):
    monkeypatch.setattr(redis_module, "LEASE_TIME", 1.0)

    async def check(holder, other):
        limit = Limit("a.example", concurrency=1)
        await holder.admit([limit], 0, 0.0)
        for _ in range(15):
            await asyncio.sleep(0.1)
            await holder.renew()
        assert isinstance(await other.admit([limit], 0, 0.0), Wait)
        await asyncio.sleep(1.05)
        assert isinstance(await other.admit([limit], 0, 0.0), Permit)

    run(redis.url, check, 2)


def test_a_free_place_goes_to_the_first_in_line_unless_it_never_comes(redis):
    async def check(first, second):
        limit = Limit("a.example", concurrency=1)
        permit = await first.admit([limit], 0, 0.0)
        await asyncio.sleep(2)  # After a long download, those in line are not expected back soon.
        await first.release(permit, Outcome())
        permit = await first.admit([limit], 0, 0.0)
        wait = await second.admit([limit], 0, 0.0)
        await first.release(permit, Outcome())
        assert isinstance(await first.admit([limit], 0, 0.0), Wait)
        await asyncio.sleep(wait.ask_in + 0.05)
        assert isinstance(await first.admit([limit], 0, 0.0), Permit)

    run(redis.url, check, 2)


def test_workers_know_the_fleets_size_and_leave_it_when_they_close(redis):
    async def check(*fleet):
        for backend in fleet * 2:
            await backend.admit([HOST], 0, 0.0)
        assert sorted(backend.membership[:2] for backend in fleet) == [(0, 3), (1, 3), (2, 3)]
        await fleet[0].close()
        await fleet[1].renew()
        assert fleet[1].membership.workers == 2

    run(redis.url, check, 3)
