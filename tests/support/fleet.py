"""Parts for tests of many workers: configs, a third-party backend and a wire that can be cut."""

import asyncio
import contextlib

from foxmw.config.schema import Config
from foxmw.pacing.memory import MemoryBackend


def redis_config(url, **limiter):
    limiter = {"backend": "redis", "timeout_ms": 5000, **limiter}
    return Config.checked({"limiter": limiter, "redis": {"url": url}}, "config")


def script_calls(client):
    stats = client.info("commandstats")
    return sum(stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "evalsha"))


class Plugin(MemoryBackend):
    """A third party's backend. `fault` makes its calls raise ("error") or never end ("hang")."""

    def __init__(self, config, clock):
        super().__init__(clock)
        self.fault, self.latency, self.calls = None, 0.0, []

    async def _reach(self, name):
        self.calls.append((name, self._now()))
        if self.fault == "hang":
            await asyncio.Event().wait()
        if self.fault:
            raise ConnectionError("cannot reach db://user:hunter2@plugin")
        if self.latency:
            await asyncio.sleep(self.latency)

    async def admit(self, *args):
        await self._reach("admit")
        return await super().admit(*args)

    async def release(self, *args):
        await self._reach("release")
        return await super().release(*args)

    async def hold(self, *args):
        await self._reach("hold")
        await super().hold(*args)

    async def health(self):
        await self._reach("health")


class Wire:
    """A relay to a test's Redis. `cut` drops all traffic, and `lose` the reply to a call with that text."""

    def __init__(self, redis):
        self.redis, self.cut, self.lose, self.lost = redis, False, None, 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/0"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _relay(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            replies, calls = await asyncio.open_connection("127.0.0.1", self.redis.port)
            back = asyncio.create_task(self._copy(replies, writer))
            with contextlib.closing(calls):
                while (data := await reader.read(65536)) and not self.cut:
                    if self.lose and self.lose in data:
                        self.lose, self.lost = None, self.lost + 1
                        back.cancel()
                    calls.write(data)

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()
