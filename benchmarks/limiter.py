"""What each limiter backend costs a request: CPU time in this process, and the longest stall of its event loop.

python -m benchmarks.limiter [--requests 10000]
"""

import argparse
import asyncio
import tempfile
import time

from scrapy.http import Response

from foxmw import Chain, Client
from foxmw.builder import load_config
from foxmw.middleware import Concurrency, RateLimit
from tests.support.redis_server import RedisServer

TASKS = 8


async def cost(config, requests, *layers):
    stall = 0.0

    async def fetch(job):
        await asyncio.sleep(0)
        return Response(job.request.url)

    async def work(client):
        for number in range(requests // TASKS):
            await client.fetch(f"http://a.test/{number}")

    async def watch():
        nonlocal stall
        while True:
            # CPU time, so that other processes on the machine do not count.
            before = time.thread_time()
            await asyncio.sleep(0.001)
            stall = max(stall, time.thread_time() - before)

    async with Client(Chain(Concurrency(8), *layers), fetch, config=load_config(config)) as client:
        watcher, started = asyncio.create_task(watch()), time.process_time()
        await asyncio.gather(*(work(client) for _ in range(TASKS)))
        watcher.cancel()
        return (time.process_time() - started) / requests * 1e6, stall * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    requests = parser.parse_args().requests
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        server.start()
        try:
            for backend in "memory", "sqlite", "redis":
                limiter = {"backend": backend, "timeout_ms": 5000}
                config = {"limiter": limiter, "redis": {"url": server.url}, "state_dir": folder}
                for name, layers in {
                    "a cap": (),
                    "and a quota": (RateLimit(quota={"requests": 10**6, "per": "day"}),),
                }.items():
                    micros, stall = asyncio.run(cost(config, requests, *layers))
                    print(f"{backend}, {name}: {micros:.0f} us a request, longest stall {stall:.0f} ms")
        finally:
            server.stop()


if __name__ == "__main__":
    main()
