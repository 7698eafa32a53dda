import asyncio

import pytest
from redis import Redis

from foxmw.config.schema import RedisOptions
from foxmw.errors import StateError
from foxmw.middleware.deltafetch.stores.redis import PENDING_LIFE, RedisStore
from tests.support.redis_server import RedisServer


def test_pending_marks_expire_unless_their_run_lives_and_go_when_it_closes(redis):
    async def scenario(server):
        store = RedisStore(RedisOptions(url=redis.url))
        await store.stage("s", {b"key": b"mark"})
        [pending] = server.keys()
        assert 0 < server.ttl(pending) <= PENDING_LIFE
        server.expire(pending, 100)
        await store.summary("s")
        assert server.ttl(pending) > 100
        await store.close()
        assert server.keys() == []

    with Redis.from_url(redis.url) as server:
        asyncio.run(scenario(server))


def test_final_marks_never_expire_and_prefixes_are_apart(redis):
    async def scenario():
        ours, theirs = (RedisStore(RedisOptions(url=redis.url, prefix=prefix)) for prefix in ("a", "b"))
        await ours.stage("s", {b"key": b"mark"})
        await ours.commit("s")
        assert await theirs.counts() == {}
        await ours.close()
        await theirs.close()

    asyncio.run(scenario())
    with Redis.from_url(redis.url) as server:
        assert [server.ttl(key) for key in server.keys("*")] == [-1]


def test_a_dead_server_is_named_without_its_password(tmp_path):
    server = RedisServer(tmp_path, "--requirepass", "hunter2")
    options = RedisOptions(url=server.url.replace("//", "//:hunter2@"))
    server.start()
    try:
        store = RedisStore(options)
    finally:
        server.stop()
    for use in (lambda: asyncio.run(store.get("s", [b"key"])), lambda: RedisStore(options)):
        with pytest.raises(StateError, match=str(server.port)) as raised:
            use()
        assert "hunter2" not in str(raised.value)
