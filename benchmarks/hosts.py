"""Memory while a client visits ever more hosts, in virtual time.

python -m benchmarks.hosts [--hosts N]
"""

import argparse
import asyncio
import resource

from scrapy.http import Response

from foxmw import Client
from foxmw.testing import FakeClock

CONFIG = {
    "middleware": {
        "ratelimit": {"requests_per_sec": 1, "quota": {"requests": 10, "window": 10}},
        "autothrottle": {"enabled": True},
        "circuit_breaker": {"enabled": True},
    }
}


async def answer(job):
    await asyncio.sleep(0.01)
    return Response(job.request.url)


async def visit(hosts, clock):
    async with Client.from_config(CONFIG, answer, clock=clock) as client:
        for number in range(1, hosts + 1):
            await client.fetch(f"http://host{number}.test/")
            if number % max(hosts // 10, 1) == 0:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"{number:>9,} hosts: peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1_000_000)
    clock = FakeClock()
    clock.run(visit(parser.parse_args().hosts, clock))
