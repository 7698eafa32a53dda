"""Marks in Redis, shared by all workers with one prefix."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from redis import RedisError

from foxmw.config.schema import RedisOptions
from foxmw.errors import StateError
from foxmw.middleware.deltafetch.stores.store import Summary
from foxmw.state import redis_client

VERSION = 1
PENDING_LIFE = 3600
"""Seconds for which pending marks outlive their run's last sign of life."""
# Redis serves nobody else during a call, and the limiter may be waiting.
FIELDS_A_CALL = 1000


class RedisStore:
    """The version is part of every key, so releases with different formats never touch each other's."""

    def __init__(self, options: RedisOptions) -> None:
        redis_client.check(options)
        self._redis: Any = redis_client.connect(options)
        self._server, self._prefix = redis_client.address(options), f"{options.prefix}:deltafetch:{VERSION}"
        self._pending = f"pending:{uuid4().hex}"
        self._staged: set[str] = set()

    async def summary(self, spider: str) -> Summary:
        with self._errors():
            calls = self._redis.pipeline(transaction=False)
            calls.hlen(self._key("marks", spider)).smembers(self._key("listings", spider))
            calls.expire(self._key(self._pending, spider), PENDING_LIFE)
            count, listings, _ = await calls.execute()
        return Summary(count > 0, frozenset(callback.decode() for callback in listings))

    async def get(self, spider: str, keys: Collection[bytes]) -> dict[bytes, bytes]:
        with self._errors():
            marks = await self._redis.hmget(self._key("marks", spider), list(keys))
        return {key: mark for key, mark in zip(keys, marks, strict=True) if mark is not None}

    async def put(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        with self._errors():
            await self._redis.hset(self._key("marks", spider), mapping=marks)

    async def stage(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        pending = self._key(self._pending, spider)
        self._staged.add(pending)
        with self._errors():
            await self._redis.pipeline().hset(pending, mapping=marks).expire(pending, PENDING_LIFE).execute()

    async def commit(self, spider: str) -> None:
        pending, cursor = self._key(self._pending, spider), None
        with self._errors():
            while cursor != 0:
                cursor, marks = await self._redis.hscan(pending, cursor or 0, count=FIELDS_A_CALL)
                if marks:
                    await self.put(spider, marks)
            await self._redis.unlink(pending)
        self._staged.discard(pending)

    async def add_listings(self, spider: str, callbacks: Collection[str]) -> None:
        with self._errors():
            await self._redis.sadd(self._key("listings", spider), *callbacks)

    async def counts(self) -> dict[str, int]:
        prefix = self._key("marks", "").encode()
        with self._errors():
            return {
                key.removeprefix(prefix).decode(): await self._redis.hlen(key)
                async for key in self._redis.scan_iter(_starting_with(prefix), FIELDS_A_CALL)
            }

    async def forget(self, spider: str, prefix: bytes) -> list[bytes]:
        marks = self._key("marks", spider)
        with self._errors():
            scan = self._redis.hscan_iter(marks, _starting_with(prefix), FIELDS_A_CALL)
            if found := {key: mark async for key, mark in scan}:
                await self._redis.hdel(marks, *found)
        return list(found.values())

    async def clear(self, spider: str) -> None:
        with self._errors():
            await self._redis.unlink(self._key("marks", spider), self._key("listings", spider))

    async def close(self) -> None:
        if self._staged:
            with suppress(RedisError, OSError):  # They expire anyway.
                await self._redis.unlink(*self._staged)
        await self._redis.aclose()

    def _key(self, kind: str, spider: str) -> str:
        return f"{self._prefix}:{kind}:{spider}"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            raise StateError(f"Cannot use the marks in Redis at {self._server}: {error}") from error


def _starting_with(prefix: bytes) -> bytes:
    return re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"
