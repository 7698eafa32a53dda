"""The handler beside Scrapy's own, in real crawls of the same servers."""

from pathlib import Path

import pytest

from tests.support.crawl import needs_2_20
from tests.support.wire import CLOSE, Proxy, Socks, Wire, endless, ok
from tests.transport import spider
from tests.transport.replies import CHUNKED, HELLO, OTHERS, START

HANDLERS = dict.fromkeys(["http", "https"], "foxmw.crawler.handler.DownloadHandler")
SETTINGS = {"RETRY_ENABLED": False, "HTTPERROR_ALLOW_ALL": True, "DOWNLOAD_TIMEOUT": 40}
SETTINGS |= {"COOKIES_ENABLED": False, "REFERER_ENABLED": False}
REPLIES = {
    **HELLO,
    **OTHERS,
    "/head": START + b"Content-Length: 500\r\n\r\n",
    "/stalls": START + b"Content-Length: 9\r\n\r\nhello",
    "/endless": endless(CHUNKED, b"5\r\nhello\r\n" * 100),
}


def case(name, url, meta=None, **fields):
    return {"url": url, "meta": {"case": name, **(meta or {})}, "dont_filter": True, **fields}


def outcomes(crawl):
    assert crawl.code == 0, crawl.log
    return {each["case"]: each for each in crawl.pages + crawl.errors}


@pytest.fixture
def detail(launch):
    def start(cases, route="addon", **settings):
        return launch(cases, "", {**SETTINGS, **settings}, route=route, spider=Path(spider.__file__))

    return start


@pytest.fixture
def servers(authority, refusing):
    with (
        Wire(REPLIES) as plain,
        Wire(REPLIES, tls=authority.server) as secure,
        Proxy({"refused.test:443": [b"HTTP/1.1 403 No\r\n\r\n", CLOSE]}) as proxy,
        Proxy(tls=authority.server) as secure_proxy,
    ):
        yield plain, secure, proxy, secure_proxy, refusing


def all_cases(plain, secure, proxy, secure_proxy, refusing):
    url, lenient = plain.url, {"download_fail_on_dataloss": False}
    through = {"proxy": proxy.url(host="ann:pw@127.0.0.1"), "proxy_headers": {"X-Zone": "eu"}}
    return [
        *(case(path, url(path)) for path in {**HELLO, **OTHERS}),
        *(case(f"lenient {path}", url(path), lenient) for path in ("/short", "/short-chunks", "/bad-chunk")),
        *(case(f"tls {path}", secure.url(path)) for path in ("/plain", "/until-close", "/empty", "/short")),
        *(
            case(f"stop {step} {fail}", url("/stalls"), {"stop_at": step, "fail": fail})
            for step in ("headers", "bytes")
            for fail in (False, True)
        ),
        case("head", url("/head"), method="HEAD"),
        case("post", url("/post"), method="POST", body="abc", headers={"x-ODD-case": ["1", "2"], "dnt": "1"}),
        case("empty post", url("/empty-post"), method="POST", headers={"Host": "other.test", "Accept": None}),
        case("line breaks", url("/token"), headers={"X-Token": "abc\n", "X-A": "1\r\n2\0"}),
        case("fragment", url("/plain#part")),
        case("verbatim", url("/a|b/../{c}"), {"verbatim_url": True}),
        case("file", url("/chunked"), {"body_file": "body.bin"}),
        case("bound", url("/bound"), {"bindaddress": "127.0.0.7"}),
        case("too long", url("/plain"), {"download_maxsize": 4}),
        case("long enough", url("/plain"), {"download_maxsize": 5, "download_warnsize": 4}),
        case("endless", url("/endless"), {"download_maxsize": 10_000}),
        case("timeout", url("/stalls"), {"download_timeout": 0.5}),
        case("lenient timeout", url("/stalls"), {"download_timeout": 4, **lenient}),
        case("refused", refusing),
        case("proxy", "http://site.test/a", through),
        case("bare proxy", "http://site.test/c", {"proxy": f"ann:pw@127.0.0.1:{proxy.port}\n"}),
        case("tunnel", secure.url("/tunnel", host="site.test"), through),
        case("tls proxy", "http://site.test/b", {"proxy": secure_proxy.url()}),
        case("tls tunnel", secure.url("/tls-tunnel", host="site.test"), {"proxy": secure_proxy.url()}),
        case("no tunnel", "https://refused.test/", through),
    ]


@needs_2_20
def test_spiders_and_servers_see_what_they_do_with_scrapys_handler(detail, servers):
    cases, seen = all_cases(*servers), {}
    for route in ("stock", "addon"):
        crawl = detail(cases, route, CONCURRENT_REQUESTS_PER_DOMAIN=8).wait()
        assert ("foxmw.crawler.handler" in crawl.log) == (route == "addon")
        assert "Expected to receive 5 bytes which is larger than download warn size (4)" in crawl.log
        assert "Got data loss" in crawl.log and "127.0.0.7" in servers[0].peers
        # Sets, since Scrapy's handler sends a request twice when a reused connection drops.
        seen[route] = outcomes(crawl), [set(map(sorted_lines, each.requests)) for each in servers[:4]]
        for server in servers[:4]:
            server.requests, server.peers = [], []
    (theirs, their_requests), (ours, our_requests) = seen.values()
    assert len(theirs) == len(cases)
    # Scrapy has not read the address by then.
    theirs["stop headers False"]["address"] = "127.0.0.1"
    assert {name: (ours.get(name), theirs[name]) for name in theirs if ours.get(name) != theirs[name]} == {}
    assert our_requests == their_requests


def sorted_lines(request):
    first, *lines = request.split(b"\r\n")
    return first, *sorted(lines)


def test_it_runs_without_a_reactor_and_keeps_scrapys_settings(detail, servers):
    plain, secure = servers[:2]
    cases = [case(str(n), plain.url("/chunked")) for n in range(3)]
    cases += [case("untrusted", secure.url()), case("large", plain.url("/endless"))]
    crawl = detail(
        cases,
        "stock",
        DOWNLOAD_HANDLERS=HANDLERS,
        TWISTED_REACTOR_ENABLED=False,
        DOWNLOAD_VERIFY_CERTIFICATES=True,
        DOWNLOAD_BIND_ADDRESS="127.0.0.8",
        DOWNLOAD_MAXSIZE=10_000,
        CONNECTION_KEEPALIVE_TIMEOUT=0,
        CONCURRENT_REQUESTS=1,
    ).wait()
    seen = outcomes(crawl)
    assert [seen[name]["body"] for name in "012"] == [repr(b"hello")] * 3
    assert (seen["untrusted"]["types"], seen["large"]["types"]) == (
        ["DownloadFailedError"],
        ["DownloadCancelledError"],
    )
    assert plain.peers == ["127.0.0.8"] * 4 and all(b"Connection: close" in each for each in plain.requests)


def test_the_connection_limit_and_tls_logging_follow_their_settings(detail, servers):
    secure = servers[1]
    metas = [{"bindaddress": f"127.0.0.{n}"} for n in (7, 7, 8, 7)]
    cases = [case(str(n), secure.url(), meta, priority=-n) for n, meta in enumerate(metas)]
    crawl = detail(
        cases,
        "stock",
        DOWNLOAD_HANDLERS=HANDLERS,
        CONCURRENT_CONNECTIONS_PER_HANDLER=1,
        CONCURRENT_REQUESTS=1,
        DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING=True,
        LOG_LEVEL="DEBUG",
    ).wait()
    assert len(crawl.pages) == 4 and secure.peers == ["127.0.0.7", "127.0.0.8", "127.0.0.7"]
    assert "SSL connection to 127.0.0.1 using protocol TLSv1" in crawl.log and "site.test" in crawl.log


def test_a_crawl_uses_socks_and_the_names_pinned_in_scrapys_dns_cache(detail, servers):
    plain = servers[0]
    with Socks(login=b"ann:pw") as proxy:
        through = {"proxy": f"socks5://ann:pw@pinned.test:{proxy.port}"}
        cases = [case("pinned", plain.url(host="pinned.test")), case("socks", plain.url(host="site.test"), through)]
        crawl = detail(cases, PINNED={"pinned.test": "127.0.0.1"}).wait()
    assert len(crawl.pages) == 2 and proxy.requests == [(b"site.test", plain.port)], crawl.log


def test_a_get_on_a_dead_connection_goes_again_on_a_new_one_with_retries_off(crawl):
    def once_a_connection(sock):
        sock.sendall(ok(b'<a href="/next">'))
        sock.recv(1)

    with Wire({"/": [once_a_connection, CLOSE]}) as server:
        assert crawl([server.url()], "", {"RETRY_ENABLED": False}).paths == ["/", "/next"]
    assert len(server.peers) == 2


def test_a_redirect_with_a_broken_body_is_followed(crawl):
    moved = b"HTTP/1.1 302 Found\r\nLocation: %b\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\nMoved"
    with Wire({"/": moved % (b"/cut", 5), "/cut": [moved % (b"/end", 99), CLOSE]}) as server:
        assert crawl([server.url()]).paths == ["/end"]
