"""The peak memory of a crawler's process."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.crawls.bench import ENTRANTS, ROBOTS, Table, Web
from tests.support.origin import Reply, page

LINKS = 500
CLOSE = ("Connection", "close")


def peaks(bench, web, start, **plan):
    """The entrants run at once, which does not change their memory."""
    names = bench.entrants("stock", "all")
    with web, ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(lambda name: bench.crawl(name, start, **plan), names), strict=True))


def row(what, crawls):
    table = Table("Peak memory in MB.", ("Scenario", *(ENTRANTS[name].title for name in crawls)))
    return table, what, *(f"{crawl.report['peak_mb']:.0f}" for crawl in crawls.values())


def queue_memory(bench):
    """100,000 queued requests. Every page has 500 new links, and the crawl stops after 200 pages."""
    pages = bench.scaled(200)
    web = Web(lambda hit: page(*(f"/item/{len(web.hits)}-{each}" for each in range(LINKS))))
    # With one request at a time, every entrant stops with as many in its queue.
    crawls = peaks(bench, web, [web.url()], settings={"CONCURRENT_REQUESTS": 1}, stop_after=pages)
    for name, crawl in crawls.items():
        if crawl.stats["scheduler/enqueued"] < pages * LINKS:
            bench.problems.append(f"{bench.name}: {name} queued only {crawl.stats['scheduler/enqueued']} requests")
    yield row(f"{pages * LINKS:,} queued requests", crawls)


def host_memory(bench):
    """A robots.txt and a page with a cookie on each of 10,000 hosts, which keep no connection open."""
    hosts = bench.scaled(10_000)
    web = Web(
        lambda hit: page(headers=[("Set-Cookie", "sid=abc123; Path=/"), CLOSE]),
        robots=lambda hit: Reply(200, ROBOTS, [("Content-Type", "text/plain"), CLOSE]),
    )
    crawls = peaks(bench, web, [web.url("/", host) for host in range(hosts)])
    bench.check_same_pages(crawls.items())
    yield row(f"{hosts:,} hosts", crawls)


SCENARIOS = (queue_memory, host_memory)
