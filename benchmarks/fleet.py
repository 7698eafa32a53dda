"""Worker processes on one shared rate, and the admits a second that one Redis gives.

python -m benchmarks.fleet [--workers 8] [--rate 50] [--seconds 20] [--admits 50000]
"""

import argparse
import asyncio
import tempfile
from collections import Counter
from pathlib import Path

from redis import Redis

from foxmw.clock import Clock
from foxmw.limits import Limit
from foxmw.pacing.backend import Outcome
from foxmw.pacing.shared.redis import RedisBackend
from tests.support.crawl import Crawl
from tests.support.fleet import redis_config, script_calls
from tests.support.origin import Origin, busiest, site, wait_until
from tests.support.redis_server import RedisServer

HOSTS, PAGES_A_WORKER = 50, 100


def worker_of(hit):
    return hit.path.split("/")[1]


def shared_rate(server, control, folder, workers, rate, seconds):
    """Measures while all workers run, so that starting them does not count."""
    yaml = f"middleware: {{ratelimit: {{requests_per_sec: {rate}}}}}\nlimiter: {{backend: redis}}\n"
    yaml += f"redis: {{url: '{server.url}'}}"
    pages = int(rate * (seconds + 30))
    with Origin(site({})) as origin:
        fleet = [Crawl("addon", folder, [origin.url(f"/{w}/{n}") for n in range(pages)], yaml) for w in range(workers)]

        def all_sending():
            for crawl in fleet:
                assert crawl.process.poll() is None, crawl.log[-2000:]
            return len(set(map(worker_of, origin.hits))) == workers

        try:
            wait_until(all_sending, 120)
            settled = len(origin.hits) + 2 * rate
            wait_until(lambda: len(origin.hits) >= settled, 120)
            first, calls = len(origin.hits), script_calls(control)
            wait_until(lambda: origin.hits[-1].time > origin.hits[first - 1].time + seconds, seconds + 60)
            hits, calls = origin.hits[first:], script_calls(control) - calls
        finally:
            for crawl in fleet:
                crawl.process.kill()
                crawl.process.wait()
    reached = (len(hits) - 1) / (hits[-1].time - hits[0].time)
    counts = Counter(map(worker_of, hits))
    shares = [counts[str(w)] * workers / len(hits) for w in range(workers)]
    print(f"{workers} workers, {rate:g} requests a second, {len(hits)} pages")
    print(f"  reached: {reached / rate:.1%} of the rate")
    for window in 1, 5:
        print(f"  busiest {window} s: {busiest(hits, window)} (the bucket allows {window * rate + 1:g})")
    print(f"  of an equal share: {min(shares):.2f} to {max(shares):.2f}")
    print(f"  script calls a page: {calls / len(hits):.2f}")
    print(f"  outages: {sum(crawl.log.count('shared limiter failed') for crawl in fleet)}")


async def admit_and_release(url, admits):
    backend = RedisBackend(redis_config(url), Clock())

    async def host(name):
        limits = [Limit(name, concurrency=8, rate=1e6, burst=1e6)]
        for _ in range(admits // HOSTS):
            await backend.release(await backend.admit(limits, 0, 0.0), Outcome(served=True))

    await asyncio.gather(*(host(f"{n}.example") for n in range(HOSTS)))
    await backend.close()


def capacity(server, control, admits):
    """Redis runs scripts on one core, so its own CPU time gives its ceiling, whatever the client's speed."""

    def cpu():
        used = control.info("cpu")
        return used["used_cpu_sys"] + used["used_cpu_user"]

    before = cpu()
    asyncio.run(admit_and_release(server.url, admits))
    per_second = admits // HOSTS * HOSTS / (cpu() - before)
    print(f"One Redis core: {per_second:,.0f} admits a second, each with its release")
    print(f"  at half load: {per_second / 2 / PAGES_A_WORKER:.0f} workers of {PAGES_A_WORKER} pages a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"workers": 8, "rate": 50, "seconds": 20, "admits": 50_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        server.start()
        try:
            with Redis.from_url(server.url) as control:
                shared_rate(server, control, Path(folder), args.workers, args.rate, args.seconds)
                capacity(server, control, args.admits)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
