"""The CPU that a page costs with a spider that does next to nothing."""

import shutil
import tempfile
from functools import partial

from benchmarks.crawls.bench import ROBOTS, Unavailable, Web, contest, manual
from tests.support.origin import page, redirect
from tests.support.redis_server import RedisServer

HOSTS = 4
bare = partial(contest, "A bare spider", ("stock", "tuned", "line", "all"), item_per_page=True)


class Tree:
    """A site on four hosts whose pages link to their children, and to the first `menu` pages."""

    def __init__(self, bench, size, *, kb=20, menu=0, robots=ROBOTS):
        self.bench, self.size, self.kb, self.menu = bench, max(HOSTS, bench.scaled(size)), kb, menu
        self.word, self.fanout = f"p{bench.random.randrange(10**6)}", bench.random.randint(6, 10)
        self.web = Web(self.serve, robots)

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
        return bare(self.bench, self.web, [*map(self.link, range(HOSTS))], **options)


class MovedTree(Tree):
    def link(self, number):
        return super().link(number).replace(self.word, f"old/older/{self.word}")

    def serve(self, hit):
        if hit.path.startswith("/old"):
            return redirect("/" + hit.target.split("/", 2)[2], 301 if hit.path.startswith("/old/") else 302)
        return super().serve(hit)


class DistantTree(Tree):
    def serve(self, hit):
        reply = super().serve(hit)
        reply.delay = self.bench.random.uniform(0.05, 0.25)
        return reply


class TrackingTree(Tree):
    def cookies(self, number):
        return [f"c{(number + each * 5) % 40}={number:032x}; Path=/; Max-Age=3600; HttpOnly" for each in range(8)]


def tree(bench):
    """20 KB pages on four hosts, each with a cookie."""
    return Tree(bench, 3000).contest()


def distant(bench):
    """As tree, with replies that take 50 to 250 ms, so that the crawl mostly waits and meets one page at a time."""
    return DistantTree(bench, 1000).contest()


def menus(bench):
    """As tree, with a site's menu: 30 links on every page that were all seen before."""
    return Tree(bench, 1000, menu=30).contest()


def docs(bench):
    """The Python manual, with every link that a CSS selector finds."""
    serve = manual(bench)
    web = Web(lambda hit: serve(hit.path))
    return bare(bench, web, [web.url("/index.html")], real_links=True)


def broad(bench):
    """Three 5 KB pages on each of 3,000 hosts."""
    web = Web(lambda hit: page("/a", "/b", kb=5) if hit.path == "/" else page(kb=5))
    return bare(bench, web, [web.url("/", host) for host in range(bench.scaled(3000))])


def big_pages(bench):
    """As tree, with 5 MB pages."""
    return Tree(bench, 60, kb=5000).contest()


def redirects(bench):
    """As tree, with two redirects before every page."""
    return MovedTree(bench, 500).contest()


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
    return Tree(bench, 1000).contest(settings={"JOBDIR": "job"})


def redis(bench):
    """As tree, with foxmw's limits in Redis. Stock shares no limits, and Redis's own CPU is not counted."""
    if not shutil.which("redis-server"):
        raise Unavailable("redis-server is not on the PATH.")
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        server.start()
        try:
            yield from Tree(bench, 1000).contest(config={"limiter": {"backend": "redis"}, "redis": {"url": server.url}})
        finally:
            server.stop()


SCENARIOS = (tree, distant, menus, docs, broad, big_pages, redirects, cookies, big_robots, jobdir, redis)
