"""Worker processes on one shared limit, and the admits a second that one Redis gives.

python -m benchmarks.fleet [--backend redis|sqlite] [--limit rate|cap|budget] [--workers 8] [--seconds 20] [--kills 0]
"""

import argparse
import asyncio
import tempfile
import time
from collections import Counter
from math import ceil
from pathlib import Path

from redis import Redis

from foxmw.clock import Clock
from foxmw.limits import Limit
from foxmw.pacing.backend import Outcome
from foxmw.pacing.shared.redis import RedisBackend
from tests.support.crawl import Crawl
from tests.support.fleet import redis_config, script_calls
from tests.support.origin import Origin, Reply, busiest, page, peak_in_flight, site, wait_until
from tests.support.redis_server import RedisServer

HOSTS, PAGES_A_WORKER = 50, 100


def worker_of(hit):
    return hit.path.split("/")[1]


def publishing(size, seconds):
    """A site with a fixed window, which it publishes."""
    used = Counter()

    def answer(hit):
        window, passed = divmod(time.time(), seconds)
        used[window] += 1
        headers = [("RateLimit", f"remaining={max(size - used[window], 0)}, reset={ceil(seconds - passed)}")]
        return Reply(200 if used[window] <= size else 429, "<p>A page.</p>", headers, 0.02)

    return answer


# Each limit allows RATE requests a second.
RATE, DOWNLOAD = 40, 0.1
LIMITS = {
    "rate": (f"ratelimit: {{requests_per_sec: {RATE}}}", lambda: site({})),
    "cap": (f"concurrency: {{per_domain: {RATE * DOWNLOAD:.0f}}}", lambda: lambda hit: page(delay=DOWNLOAD)),
    "budget": ("", lambda: publishing(4 * RATE, 4)),
}


def shared_limit(server, control, folder, args):
    """Measures while all workers run, so that starting them does not count."""
    (middleware, handler), workers = LIMITS[args.limit], args.workers
    yaml = f"middleware: {{{middleware}}}\nlimiter: {{backend: {args.backend}}}\nredis: {{url: '{server.url}'}}"
    pages = RATE * (args.seconds + 60)
    with Origin(handler()) as origin:
        fleet = [Crawl("addon", folder, [origin.url(f"/{w}/{n}") for n in range(pages)], yaml) for w in range(workers)]

        def all_sending():
            for crawl in fleet:
                assert crawl.process.poll() is None, crawl.log[-2000:]
            return len(set(map(worker_of, origin.hits))) == workers

        try:
            wait_until(all_sending, 120)
            time.sleep(4)
            started, calls = time.monotonic(), script_calls(control)
            for killed in range(args.kills + 1):
                time.sleep(args.seconds / (args.kills + 1))
                if killed < args.kills:
                    fleet[killed].process.kill()
            calls = script_calls(control) - calls
        finally:
            for crawl in fleet:
                crawl.process.kill()
                crawl.process.wait()
    hits = [hit for hit in origin.hits if started <= hit.time < started + args.seconds]
    counts = Counter(map(worker_of, hits))
    shares = [counts[str(w)] * workers / len(hits) for w in range(workers)]
    print(f"{workers} workers on {args.backend}, one {args.limit}, {len(hits)} pages")
    print(f"  reached: {len(hits) / args.seconds / RATE:.1%} of the limit")
    print(f"  busiest 1 s: {busiest(hits, 1)}; most in flight: {peak_in_flight(hits)}")
    print(f"  mean in flight: {sum((hit.done or hit.time) - hit.time for hit in hits) / args.seconds:.2f}")
    print(f"  refused: {sum(hit.status == 429 for hit in origin.hits)}")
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
    for name, default in {"workers": 8, "seconds": 20, "kills": 0, "admits": 50_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--backend", choices=["redis", "sqlite"], default="redis")
    parser.add_argument("--limit", choices=LIMITS, default="rate")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        server.start()
        try:
            with Redis.from_url(server.url) as control:
                shared_limit(server, control, Path(folder), args)
                if args.backend == "redis" and args.admits:
                    capacity(server, control, args.admits)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
