"""The rows of docs/differences.md: what Scrapy does, what foxmw does, and the key that gives Scrapy's way back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.origin import Reply, address, page, redirect, site, text

CHALLENGE = (
    "<html><head><title>Just a moment...</title></head><body><script>window._cf_chl_opt={}</script></body></html>"
)
OBEY = {"ROBOTSTXT_OBEY": True}


def layers(**sections):
    quick = {"retry": {"base_delay": "1ms"}, "block_detector": {"base_delay": "1ms"}}
    return {"FOXMW": {"middleware": quick | sections}}


def use_scrapy(layer):
    return {"FOXMW": {"use_scrapy": [layer]}}


def ends(report, origin):
    return sorted(item.get("error") or item["path"] for item in report.items)


def attempts(report, origin):
    return len(origin.seen())


def last_header(name):
    return lambda report, origin: origin.hits[-1].headers.get(name, "").replace(origin.url(""), "")


@dataclass
class Row:
    pages: Callable
    """From the origin's `url` function to its pages."""
    observe: Callable
    scrapy: object
    foxmw: object
    restore: dict
    start: list = field(default_factory=lambda: [{}])
    settings: dict = field(default_factory=dict)
    robots: object = None
    allowed_domains: tuple = ()


ROWS = {
    "private address": Row(
        lambda url: {"/": page(url("/inside", 1))},
        *(ends, ["/", "/inside"], ["/", "PrivateAddress"], layers(guard={"private": "allow"})),
    ),
    "local file": Row(
        lambda url: {"/": page(Path(__file__).with_name("__init__.py").as_uri())},
        *(
            lambda report, _: list(report.errors.values()),
            [],
            ["HostRefused"],
            layers(guard={"allow_schemes": ["file"]}),
        ),
    ),
    "retries": Row(lambda url: {"/": Reply(500)}, attempts, 3, 4, {"RETRY_TIMES": 2}),
    "403": Row(
        lambda url: {"/": Reply(403)}, attempts, 1, 4, {"RETRY_HTTP_CODES": [408, 429, 500, 502, 503, 504, 522, 524]}
    ),
    "retry-after": Row(
        lambda url: {"/": Reply(503, headers=[("Retry-After", "900")])},
        *(attempts, 2, 1, layers(retry={"base_delay": 0, "max_retry_after": 0})),
        settings={"RETRY_TIMES": 1, "CLOSESPIDER_TIMEOUT": 4},
    ),
    "corrupt body": Row(
        lambda url: {"/": Reply(body="not gzip", headers=[("Content-Encoding", "gzip")])},
        *(attempts, 1, 4, use_scrapy("retry")),
    ),
    "block": Row(
        lambda url: {"/": Reply(body=CHALLENGE)}, ends, ["/"], ["Blocked"], layers(block_detector={"enabled": False})
    ),
    "hops": Row(
        lambda url: {"/": redirect("/1")} | {f"/{n}": redirect(f"/{n + 1}") for n in range(1, 15)},
        *(ends, ["/15"], ["TooManyRedirects"], {"REDIRECT_MAX_TIMES": 20}),
    ),
    "redirect to itself": Row(lambda url: {"/": [redirect("/"), page()]}, ends, [], ["/"], use_scrapy("redirect")),
    "custom header": Row(
        lambda url: {"/": redirect(url("/far", 1))},
        *(last_header("x-api-key"), "k", "", layers(redirect={"keep_headers": ["X-Api-Key"]})),
        start=[{"headers": {"X-Api-Key": "k"}}],
        allowed_domains=(address(0), address(1)),
    ),
    "a hop's referer": Row(
        lambda url: {"/": page("/old"), "/old": redirect("/new")},
        last_header("referer"),
        "/old",
        "/",
        use_scrapy("redirect"),
    ),
    "first referer": Row(
        lambda url: {},
        *(
            last_header("referer"),
            "",
            f"https://www.google.com/search?q={address(0)}",
            layers(referer={"enabled": False}),
        ),
        settings={"USER_AGENT": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"},
    ),
    "cookie header": Row(
        lambda url: {}, last_header("cookie"), "", "a=1", use_scrapy("cookies"), start=[{"headers": {"Cookie": "a=1"}}]
    ),
    "spellings": Row(
        lambda url: {"/": page("/a+b", "/a%2Bb", "/?a=1&a=2", "/?a=2&a=1", "/?b", "/?b=")},
        *(attempts, 4, 7, use_scrapy("dedup")),
    ),
    "cookie jars": Row(
        lambda url: {}, attempts, 1, 2, use_scrapy("dedup"), start=[{"meta": {"cookiejar": n}} for n in (1, 2)]
    ),
    "nearer": Row(
        lambda url: {
            "/": page("/fast", "/slow"),
            "/fast": page("/mid"),
            "/mid": page("/page"),
            "/slow": lambda hit: page("/page", delay=3),
            "/page": page("/child"),
        },
        *(ends, ["/", "/fast", "/mid", "/page", "/slow"], ["/", "/child", "/fast", "/mid", "/page", "/slow"]),
        restore=use_scrapy("dedup"),
        settings={"DEPTH_LIMIT": 3},
    ),
    "crawl-delay": Row(
        lambda url: {},
        *(ends, ["/"], ["WaitBudgetExceeded"], layers(robots_txt={"crawl_delay": "ignore"})),
        settings=OBEY,
        robots="User-agent: *\nCrawl-delay: 900",
    ),
    "failing robots.txt": Row(
        lambda url: {},
        *(ends, ["/"], ["RobotsUnreachable"], layers(robots_txt={"on_unreachable": "allow", "unreachable_wait": 0})),
        settings=OBEY | layers(robots_txt={"unreachable_wait": "50ms"}),
        robots=lambda hit: Reply(500),
    ),
    "rules in a 404": Row(
        lambda url: {},
        *(ends, ["IgnoreRequest"], ["/"], use_scrapy("robots_txt")),
        settings=OBEY,
        robots=lambda hit: text("User-agent: *\nDisallow: /", 404),
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_each_difference_has_a_key_that_undoes_it(serve, begin, name):
    row = ROWS[name]

    def start(route, settings):
        pages = {}
        origin = serve(site(pages), hosts=2, robots=row.robots)
        pages |= row.pages(origin.url)
        urls = [{"url": origin.url(), **fields} for fields in row.start]
        return origin, begin(route, urls, layers() | row.settings | settings, allowed_domains=row.allowed_domains)

    crawls = [start("stock", {}), start("addon", {}), start("addon", row.restore)]
    seen = [row.observe(child.wait().result[0], origin) for origin, child in crawls]
    assert seen == [row.scrapy, row.foxmw, row.scrapy]
