"""The CPU that a crawler's process spends on a page."""

import gzip as gzip_format
import shutil
import ssl
import statistics
import tempfile
from pathlib import Path

import trustme

from benchmarks.crawls_support import ENTRANTS, ROBOTS, Table, Unavailable, Web, address
from tests.support.origin import Reply, page, redirect, text
from tests.support.redis_server import RedisServer

MANUAL = Path("/usr/share/doc/python3.11/html")
HOSTS = 4


def contest(bench, web, start, rounds=1, **options):
    """One row: each entrant's median over interleaved rounds."""
    names, crawls = bench.entrants(), []
    with web:
        for _ in bench.rounds(rounds):
            for name in names:
                crawls.append((name, bench.crawl(name, start, item_per_page=True, **options)))
                web.hits.clear()
    bench.check_same_pages(crawls)
    costs = {
        name: statistics.median(crawl.report["cpu"] / len(crawl.pages) for each, crawl in crawls if each == name)
        for name in names
    }
    baselines = [cost for name, cost in costs.items() if ENTRANTS[name].route == "stock"]

    def cell(name):
        ratios = ", ".join(f"{baseline / costs[name]:.2f}x" for baseline in baselines)
        return f"{costs[name] * 1e6:,.0f}" + (f" ({ratios})" if ratios and ENTRANTS[name].route != "stock" else "")

    table = Table(
        "CPU microseconds a page. In brackets: pages per CPU-second against stock, and against tuned stock.",
        ("scenario", "pages", *(ENTRANTS[name].title for name in names)),
    )
    yield table, bench.name, f"{len(crawls[0][1].pages):,}", *map(cell, names)


class Tree:
    """A site on four hosts whose pages link to their children, and to the first `menu` pages."""

    def __init__(self, bench, size, *, kb=20, menu=0, robots=ROBOTS, tls=None):
        self.bench, self.size, self.kb, self.menu = bench, max(HOSTS, bench.scaled(size)), kb, menu
        self.word, self.fanout = f"p{bench.random.randrange(10**6)}", bench.random.randint(6, 10)
        self.web = Web(self.serve, robots, tls)

    def link(self, number):
        return self.web.url(f"/{self.word}/{number}?b=2&a=1", number % HOSTS)

    def serve(self, hit):
        number = int(hit.path.rpartition("/")[2])
        children = range(number * self.fanout + 1, min(self.size, (number + 1) * self.fanout + 1))
        links = map(self.link, [*children, *range(1, self.menu + 1)])
        return page(*links, kb=self.kb, headers=[("Set-Cookie", cookie) for cookie in self.cookies(number)])

    def cookies(self, number):
        return ["sid=abc123; Path=/"]

    def contest(self, **options):
        # The guard lets a crawl reach only those loopback hosts that it starts on.
        return contest(self.bench, self.web, [*map(self.link, range(HOSTS))], **options)


class CompressedTree(Tree):
    def serve(self, hit):
        reply = super().serve(hit)
        return Reply(200, gzip_format.compress(reply.body.encode()), [*reply.headers, ("Content-Encoding", "gzip")])


class MovedTree(Tree):
    def link(self, number):
        return super().link(number).replace(self.word, f"old/older/{self.word}")

    def serve(self, hit):
        if hit.path.startswith("/old"):
            return redirect("/" + hit.target.split("/", 2)[2], 301 if hit.path.startswith("/old/") else 302)
        return super().serve(hit)


class TrackingTree(Tree):
    def cookies(self, number):
        return [f"c{(number + each * 5) % 40}={number:032x}; Path=/; Max-Age=3600; HttpOnly" for each in range(8)]


def tree(bench):
    """20 KB pages on four hosts, each with a cookie."""
    return Tree(bench, 3000).contest(rounds=3)


def menus(bench):
    """As tree, with a site's menu: 30 links on every page that were all seen before."""
    return Tree(bench, 1000, menu=30).contest(rounds=3)


def docs(bench):
    """A real site, the Python manual, with every link followed. --scale makes copies, or takes a part."""
    files = {"/" + str(file.relative_to(MANUAL)): file for file in sorted(MANUAL.rglob("*.html"))}
    if not files:
        raise Unavailable(f"there is no {MANUAL}. Install Debian's package python3.11-doc.")
    served = {"/index.html", *bench.random.sample(list(files), min(len(files), bench.scaled(len(files))))}
    web = Web(lambda hit: Reply(200, files[hit.path].read_bytes()) if hit.path in served else text("Not found", 404))
    return contest(bench, web, [web.url("/index.html", copy) for copy in range(bench.scaled(1))], real_links=True)


def broad(bench):
    """Three 5 KB pages on each of 3,000 hosts."""
    web = Web(lambda hit: page("/a", "/b", kb=5) if hit.path == "/" else page(kb=5))
    return contest(bench, web, [web.url("/", host) for host in range(bench.scaled(3000))])


def https(bench):
    """As tree, over TLS."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert(*map(address, range(HOSTS))).configure_cert(tls)
    return Tree(bench, 1500, tls=tls).contest()


def gzip(bench):
    """As tree, with compressed 100 KB pages."""
    return CompressedTree(bench, 1500, kb=100).contest()


def big_pages(bench):
    """As tree, with 5 MB pages."""
    return Tree(bench, 100, kb=5000).contest()


def redirects(bench):
    """As tree, with two redirects before every page."""
    return MovedTree(bench, 700).contest()


def cookies(bench):
    """As tree; every page changes 8 of its host's 40 cookies."""
    return TrackingTree(bench, 1000).contest()


def big_robots(bench):
    """As tree, under a robots.txt of 500 KiB, a tenth of whose rules have wildcards."""
    rules = (
        f"Disallow: /{bench.random.getrandbits(40):010x}/{'*.json$' if each % 10 == 0 else 'archive'}\n"
        for each in range(500 * 1024 // 30 - 10)
    )
    return Tree(bench, 500, robots=ROBOTS + "".join(rules)).contest()


def jobdir(bench):
    """As tree, with the queue on disk."""
    return Tree(bench, 1500).contest(settings={"JOBDIR": "job"})


def redis(bench):
    """As tree, with foxmw's limits in Redis. Stock shares no limits, and Redis's own CPU is not counted."""
    if not shutil.which("redis-server"):
        raise Unavailable("redis-server is not on the PATH.")
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        server.start()
        try:
            yield from Tree(bench, 1500).contest(config={"limiter": {"backend": "redis"}, "redis": {"url": server.url}})
        finally:
            server.stop()


SCENARIOS = (tree, menus, docs, broad, https, gzip, big_pages, redirects, cookies, big_robots, jobdir, redis)
