"""Proxies and HTTPS, and the packages that work at that level."""

from base64 import b64encode

import pytest

from tests.support.origin import Reply, address, page, peak_in_flight, redirect, site
from tests.support.wire import Authority, Proxy, Wire, ok


def basic(credentials):
    return "Basic " + b64encode(credentials.encode()).decode()


def proxy_of(handler):
    """A handler for a forward proxy that answers for the sites itself."""

    def answer(hit):
        hit.headers["url"] = hit.target
        hit.target = "/" + hit.target.split("/", 3)[3]
        return handler(hit)

    return answer


@pytest.mark.parametrize("given_in", ["meta", "environment"])
def test_a_proxy_gets_its_credentials_on_every_attempt(serve, run, route, given_in):
    direct = serve(site({}), hosts=2)
    pages = {"/": [Reply(500), redirect(direct.url("/far", host=1))], "/far": [Reply(drop=True), Reply(500), page()]}
    proxy = serve(proxy_of(site({**pages, "/robots.txt": Reply(404)})))
    url = proxy.url("").replace("//", "//ann:s3cret@")
    start = {"url": direct.url(), "meta": {"proxy": url} if given_in == "meta" else {}}
    env = {"http_proxy": url} if given_in == "environment" else {}
    settings = {"RETRY_TIMES": 5, "LOG_LEVEL": "DEBUG", "ROBOTSTXT_OBEY": route != "stock"}
    report = run(route, [start], settings, env=env, allowed_domains=[address(0), address(1)])
    assert (report.paths, direct.hits) == (["/far"], [])
    assert {hit.headers.get("proxy-authorization") for hit in proxy.hits} == {basic("ann:s3cret")}
    assert "s3cret" not in report.log


def test_a_hop_to_a_host_in_no_proxy_leaves_the_proxy_and_its_credentials(serve, run, side):
    direct = serve(site({}), hosts=2)
    proxy = serve(proxy_of(site({"/": redirect(direct.url("/near", host=1))})))
    env = {"http_proxy": proxy.url("").replace("//", "//ann:pw@"), "no_proxy": address(1)}
    report = run(side, [direct.url()], env=env, allowed_domains=[address(0), address(1)])
    assert report.paths == [hit.path for hit in direct.hits] == ["/near"]
    assert "proxy-authorization" not in direct.hits[0].headers


def test_https_works_directly_and_through_a_tunnel(run, route):
    moved = b"HTTP/1.1 302 Found\r\nLocation: /new\r\nSet-Cookie: sid=1; Secure\r\nContent-Length: 0\r\n\r\n"
    with Wire({"/old": moved, "/direct": ok()}, tls=Authority().server) as server, Proxy() as proxy:
        tunnelled = {"url": server.url("/old"), "meta": {"proxy": proxy.url("", host="ann:pw@127.0.0.1")}}
        assert run(route, [server.url("/direct"), tunnelled]).paths == ["/direct", "/new"]
    assert {request.split()[0] for request in proxy.requests} == {b"CONNECT"}
    assert all(basic("ann:pw").encode() in request for request in proxy.requests)
    assert not any(b"Proxy-Authorization" in request for request in server.requests)
    assert b"Cookie: sid=1" in next(request for request in server.requests if b"GET /new" in request)


ROTATING = {
    "DOWNLOADER_MIDDLEWARES": {
        "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
        "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
    },
    "ROTATING_PROXY_PAGE_RETRY_TIMES": 20,
}


def rotating(proxies, hosts):
    return {
        **ROTATING,
        "ROTATING_PROXY_LIST": [proxies.url("", host).replace("//", f"//u{host}:pw@") for host in range(hosts)],
    }


def test_rotating_proxies_drops_bad_proxies_and_loses_no_page(serve, run, route):
    pages = site({"/0": redirect("/moved"), "/robots.txt": Reply(body="User-agent: *\nDisallow: /no")})
    replies = {address(0): Reply(403), address(1): Reply(drop=True)}
    direct, proxies = serve(site({})), serve(proxy_of(lambda hit: replies.get(hit.host) or pages(hit)), hosts=4)
    urls = [direct.url(f"/{n}") for n in range(40)]
    report = run(route, [*urls, direct.url("/no")], rotating(proxies, 4) | {"ROBOTSTXT_OBEY": True})
    assert (len(report.paths), list(report.errors), direct.hits) == (40, ["/no"], [])
    assert report.stats["proxies/good"] == 2
    users = {address(host): basic(f"u{host}:pw") for host in range(4)}
    assert all(hit.headers["proxy-authorization"] == users[hit.host] for hit in proxies.hits)


@pytest.mark.parametrize(
    ("cap", "peak"),
    [({"CONCURRENT_REQUESTS_PER_DOMAIN": 1}, 3), ({"FOXMW": {"middleware": {"concurrency": {"per_domain": 1}}}}, 1)],
    ids=["scrapy", "foxmw"],
)
def test_with_rotating_proxies_scrapys_cap_is_by_proxy_and_foxmws_by_host(serve, run, cap, peak):
    direct, proxies = serve(site({})), serve(proxy_of(lambda hit: page(delay=0.2 if peak > 1 else 0.01)), hosts=3)
    report = run("addon", [direct.url(f"/{n}") for n in range(16)], rotating(proxies, 3) | cap)
    by_proxy = [[hit for hit in proxies.hits if hit.host == address(host)] for host in range(3)]
    assert {peak_in_flight(hits) for hits in by_proxy if hits} == {1}
    assert len(report.paths) == 16
    assert (peak_in_flight(proxies.hits) > 1) == (peak > 1)


def test_impersonate_keeps_its_handler_and_gains_the_chain(serve, run, route):
    pages = {"/": redirect("/new", headers=[("Set-Cookie", "sid=1")]), "/new": [Reply(500), page("/no")]}
    origin = serve(site(pages), robots="User-agent: *\nDisallow: /no")
    settings = {
        "DOWNLOAD_HANDLERS": dict.fromkeys(["http", "https"], "scrapy_impersonate.ImpersonateDownloadHandler"),
        "USER_AGENT": "",
        "ROBOTSTXT_OBEY": True,
    }
    report = run(route, [{"url": origin.url(), "meta": {"impersonate": "chrome"}}], settings)
    assert (report.page("/new")["flags"], list(report.errors)) == (["impersonate"], ["/no"])
    assert [hit.headers.get("cookie") for hit in origin.seen()] == [None, "sid=1", "sid=1"]
    assert all("Chrome" in hit.headers["user-agent"] for hit in origin.seen())
