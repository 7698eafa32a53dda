"""The entrants, how one is run, and the server that they crawl."""

import random
import socket
import ssl
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import trustme
import yaml

from tests.support.crawl import Crawl
from tests.support.origin import Origin, Reply, _Connection, text

MANUAL = Path("/usr/share/doc/python3.11/html")
ROBOTS = "User-agent: *\nDisallow: /private\nDisallow: /*.pdf$\n"
WIDE = {"CONCURRENT_REQUESTS": 32, "CONCURRENT_REQUESTS_PER_DOMAIN": 8, "ROBOTSTXT_OBEY": True}
AIOHTTP = "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"
# The layers that need no site of their own and are off by default, with limits too high to bind.
ALL_ON = {
    "middleware": {
        "concurrency": {"per_domain": 8},
        "ratelimit": {"requests_per_sec": 100_000, "burst_size": 1000},
        "robots_txt": {"enabled": True},
        "deltafetch": {"store": "sqlite"},
        "autothrottle": {"target_concurrency": 1000, "initial_delay": 0, "min_delay": 0},
        "depth_limit": {"max": 1000},
    },
    "monitor": {"metrics": {"port": 0}},
}


class Unavailable(Exception):
    """A scenario needs something that this machine lacks."""


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]


class Entrant(NamedTuple):
    title: str
    route: str
    settings: dict = {}
    config: dict = {}


ENTRANTS = {
    "stock": Entrant("Stock", "stock"),
    "tuned": Entrant("Tuned stock", "stock", {"DOWNLOAD_HANDLERS": {"http": AIOHTTP, "https": AIOHTTP}}),
    "line": Entrant("Middleware line", "middleware"),
    "addon": Entrant("Add-on, no config", "addon"),
    "all": Entrant("Add-on", "addon", config=ALL_ON),
}


class Bench:
    """One scenario's run: its options, and what went wrong."""

    def __init__(self, name, arguments):
        self.name, self._arguments = name, arguments
        self.random = random.Random(arguments.seed)
        self.problems = []

    def scaled(self, size):
        return max(1, round(size * self._arguments.scale))

    def rounds(self, default):
        return range(self._arguments.rounds or default)

    def entrants(self, *default):
        return self._arguments.entrant or default

    def crawl(self, name, start, settings=None, config=None, spider="bare", **plan):
        """Runs one entrant in a new process and an empty folder."""
        entrant, args = ENTRANTS[name], []
        if folder := self._arguments.profile:
            folder.mkdir(parents=True, exist_ok=True)
            args = ["--profile", str(folder.resolve() / f"{self.name}-{name}.prof")]
        config = {**entrant.config, **(config or {})}
        with tempfile.TemporaryDirectory() as cwd:
            crawl = Crawl(
                entrant.route,
                Path(cwd),
                start,
                yaml.safe_dump(config) if config else "",
                {**WIDE, "SPIDER_MODULES": ["benchmarks.crawls.spiders"], **entrant.settings, **(settings or {})},
                spider=spider,
                args=args,
                **plan,
            ).wait(timeout=900 + self.scaled(900))
            if not crawl.pages:
                raise SystemExit(f"{self.name}: {entrant.title} got no page: {crawl.errors[:1]}\n{crawl.log[-3000:]}")
        return crawl

    def check_same_pages(self, crawls):
        """Takes (entrant, crawl) pairs. A page's fragment is that of whichever link came first, so it is left out."""
        got = [(name, sorted(page["url"].partition("#")[0] for page in crawl.pages)) for name, crawl in crawls]
        first, expected = got[0]
        for name, urls in got:
            if urls != expected:
                odd = sorted(set(urls) ^ set(expected))[:3]
                self.problems.append(f"{self.name}: {name} got {len(urls)} pages and {first} {len(expected)}: {odd}")


def contest(title, entrants, bench, web, start, rounds=1, **options):
    """One row of a table of CPU costs: each entrant's median over interleaved rounds."""
    names, crawls = bench.entrants(*entrants), []
    with web:
        for _ in bench.rounds(rounds):
            for name in names:
                crawls.append((name, bench.crawl(name, start, **options)))
                web.hits.clear()
    bench.check_same_pages(crawls)

    def median(name, figure):
        return statistics.median(figure(crawl) for each, crawl in crawls if each == name)

    costs = {name: median(name, lambda crawl: crawl.report["cpu"] / len(crawl.pages) * 1e6) for name in names}
    cells = [
        f"{cost:,.0f}" + (f" ({costs['stock'] / cost:.1f}x)" if "stock" in costs and name != "stock" else "")
        for name, cost in costs.items()
    ]
    peaks = ", ".join(f"{median(name, lambda crawl: crawl.report['peak_mb']):.0f}" for name in (names[0], names[-1]))
    table = Table(
        f"{title}: CPU microseconds a page and speed against stock. Peak MB is of the first and the last entrant.",
        ("Scenario", "Pages", *(ENTRANTS[name].title for name in names), "Peak MB"),
    )
    yield table, f"`{bench.name}`", f"{len(crawls[0][1].pages):,}", *cells, peaks


def manual(bench):
    """Gives the Python manual's reply for a path. A scale under 1 leaves pages out."""
    files = {"/" + str(file.relative_to(MANUAL)): file for file in sorted(MANUAL.rglob("*.html"))}
    if not files:
        raise Unavailable(f"there is no {MANUAL}. Install Debian's package python3.11-doc.")
    served = {"/index.html", *bench.random.sample(list(files), min(len(files), bench.scaled(len(files))))}
    return lambda path: Reply(200, files[path].read_bytes()) if path in served else text("Not found", 404)


def tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert(address(0)).configure_cert(context)
    return context


class Web(Origin):
    """Answers on every loopback address from one socket, since 30,000 sockets pass the limit on open files."""

    def __init__(self, handler, robots=ROBOTS, tls=None):
        super().__init__(handler, hosts=0, robots=robots)
        self._tls, self._listener = tls, socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        self._listener.bind(("", 0))
        self.port = self._listener.getsockname()[1]

    def url(self, path="/", host=0):
        scheme = "https" if self._tls else "http"
        return f"{scheme}://{address(host)}:{self.port}{path}"

    def __enter__(self):
        opening = self._loop.create_server(lambda: _Connection(self), sock=self._listener, ssl=self._tls, backlog=512)
        self._servers = [self._loop.run_until_complete(opening)]
        self._thread.start()
        return self


def address(host):
    return f"127.{1 + host // 62_500}.{host // 250 % 250}.{host % 250 + 1}"
