"""How close to the ideal time a crawl comes when hosts limit it."""

from benchmarks.crawls.bench import ENTRANTS, Table, Web, address
from tests.support.origin import Bucket, Reply, page

SLOW = Table("Fast hosts beside slow ones.", ("Entrant", "Seconds until the fast hosts are done", "Ideal"))
HIDDEN = Table("Limits that hosts do not publish.", ("Entrant", "Pages got", "Requests refused", "Seconds", "Ideal"))


def slow_hosts(bench):
    """Four hosts that must get one request a second, beside four that may go fast."""
    slow, latency, per_host = [address(host) for host in range(4)], 0.05, 4
    slow_size, fast_size = bench.scaled(12), bench.scaled(bench.random.randint(180, 220))

    def serve(hit):
        size = slow_size if hit.host in slow else fast_size
        return page(*(f"/{each}" for each in range(size))) if hit.path == "/" else page(delay=latency)

    settings = {
        "CONCURRENT_REQUESTS": 16,
        "CONCURRENT_REQUESTS_PER_DOMAIN": per_host,
        "ROBOTSTXT_OBEY": False,
        "DOWNLOAD_SLOTS": {host: {"delay": 1, "jitter": 0} for host in slow},
    }
    crawls = {}
    with Web(serve) as web:
        for name in bench.entrants("stock", "addon"):
            web.hits.clear()
            crawls[name] = bench.crawl(name, [web.url("/", host) for host in range(8)], settings)
            took = max(hit.done for hit in web.hits if hit.host not in slow) - web.hits[0].time
            yield SLOW, ENTRANTS[name].title, f"{took:.1f}", f"{fast_size * latency / per_host:.1f}"
    bench.check_same_pages(crawls.items())


def hidden_limit(bench):
    """Four hosts, each with a limit that it does not publish. Two send Retry-After."""
    rates = [bench.random.uniform(low, low * 1.5) for low in (4, 8, 16, 32)]
    bench.random.shuffle(rates)
    ideal, hosts = bench.scaled(30), [address(host) for host in range(4)]
    sizes = [int(rate * ideal) for rate in rates]

    def serve(hit):
        host = hosts.index(hit.host)
        if not buckets[host].take(hit.time):
            return Reply(429, "Slow down", [("Retry-After", "1")] if host % 2 else [], 0.02)
        return page(*(f"/{each}" for each in range(sizes[host] - 1))) if hit.path == "/" else page(delay=0.02)

    for name in bench.entrants("stock", "addon"):
        variants = {"": {}}
        if name == "stock":
            variants[", AutoThrottle, 10 retries"] = {"AUTOTHROTTLE_ENABLED": True, "RETRY_TIMES": 10}
        for variant, settings in variants.items():
            buckets = [Bucket(rate, 5) for rate in rates]
            with Web(serve) as web:
                start = [web.url("/", host) for host in range(4)]
                crawl = bench.crawl(name, start, {"ROBOTSTXT_OBEY": False, **settings})
            got, refused = len(crawl.pages) / sum(sizes), sum(hit.status == 429 for hit in web.hits) / len(web.hits)
            if got < 1 and ENTRANTS[name].route != "stock":
                bench.problems.append(f"{bench.name}: {name} got {len(crawl.pages)} of {sum(sizes)} pages")
            title = ENTRANTS[name].title + variant
            yield HIDDEN, title, f"{got:.1%}", f"{refused:.1%}", f"{crawl.report['wall']:.0f}", ideal


SCENARIOS = (slow_hosts, hidden_limit)
