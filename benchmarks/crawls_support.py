"""The entrants, how one is run, and the server that they crawl."""

import random
import socket
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.crawl import Crawl
from tests.support.origin import Origin, _Connection

ROBOTS = "User-agent: *\nDisallow: /private\nDisallow: /*.pdf$\n"
WIDE = {"CONCURRENT_REQUESTS": 32, "CONCURRENT_REQUESTS_PER_DOMAIN": 8, "ROBOTSTXT_OBEY": True}
AIOHTTP = "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"
# With the layers that are on by default, these make thirteen. The limits are too high to bind.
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
    "stock": Entrant("stock", "stock"),
    "tuned": Entrant("tuned stock", "stock", {"DOWNLOAD_HANDLERS": {"http": AIOHTTP, "https": AIOHTTP}}),
    "line": Entrant("middleware line", "middleware"),
    "addon": Entrant("add-on", "addon"),
    "all": Entrant("add-on, all thirteen", "addon", config=ALL_ON),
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
        return self._arguments.entrant or default or list(ENTRANTS)

    def crawl(self, name, start, settings=None, config=None, **plan):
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
                {**WIDE, **entrant.settings, **(settings or {})},
                spider=Path(__file__).with_name("crawls_spider.py"),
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
