"""Runs the Lua scripts on one Redis connection."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import NoScriptError, ResponseError

_PARTS = {"admit": ("budget", "queue"), "restore": ("budget",)}
_Call = tuple[bytes, "asyncio.Future[Any]"]


@cache
def script(name: str) -> tuple[str, str]:
    """A script's source and its digest."""
    folder = files("foxmw.pacing.shared.lua")
    parts = ("common", *_PARTS.get(name, ()), name)
    source = "".join((folder / f"{part}.lua").read_text("utf-8") for part in parts)
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


class Scripts:
    """Calls that come together share a round trip, so a thousand hosts need no more connections than one."""

    def __init__(self, client: Redis) -> None:
        # The client's pool and pipelines cost more CPU time than all the rest of a call.
        self._connection: Any = client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        self._queued: list[_Call] = []
        # A script's source goes with its first call. The health check goes by digest, which an account may forbid.
        self._by_digest = {"renew"}
        self._sent: list[_Call] = []
        self._sender: asyncio.Task[None] | None = None

    async def run(self, name: str, keys: Sequence[str], argument: str) -> Any:
        source, digest = script(name)
        # A second try would come after later calls, and a late restore brings back leases that they released.
        if name in self._by_digest and name != "restore":
            with suppress(NoScriptError):  # The script did not run, so what follows is no repeat.
                return await self._send("EVALSHA", digest, str(len(keys)), *keys, argument)
        self._by_digest.add(name)
        return await self._send("EVAL", source, str(len(keys)), *keys, argument)

    async def close(self) -> None:
        self._queued.clear()
        if self._sender:
            self._sender.cancel()
            await asyncio.wait([self._sender])
        await self._connection.disconnect()

    async def _send(self, *command: str) -> Any:
        reply = asyncio.get_running_loop().create_future()
        parts = [b"$%d\r\n%b\r\n" % (len(part), part) for part in map(str.encode, command)]
        self._queued.append((b"*%d\r\n%b" % (len(parts), b"".join(parts)), reply))
        self._sender = self._sender or asyncio.create_task(self._send_queued())
        try:
            return await reply
        except asyncio.CancelledError:
            # Once nobody waits for the replies, a dead connection may not hold up later calls.
            if self._sent and all(each.cancelled() for _, each in self._sent):
                self._sent = []
                self._sender.cancel()
            raise

    async def _send_queued(self) -> None:
        try:
            while calls := [call for call in self._queued if not call[1].cancelled()]:
                self._sent, self._queued = calls, []
                await self._round_trip(calls)
        finally:
            self._sent, self._queued = [], [call for call in self._queued if not call[1].cancelled()]
            self._sender = asyncio.create_task(self._send_queued()) if self._queued else None

    async def _round_trip(self, calls: list[_Call]) -> None:
        answers: list[Any] = []
        try:
            await self._connection.send_packed_command(b"".join(command for command, _ in calls))
            for _ in calls:
                try:
                    answers.append(await self._connection.read_response())
                except ResponseError as error:
                    answers.append(error)
        except Exception as error:
            answers = [error] * len(calls)
        for (_, reply), answer in zip(calls, answers, strict=True):
            if not reply.done():
                (reply.set_exception if isinstance(answer, Exception) else reply.set_result)(answer)
