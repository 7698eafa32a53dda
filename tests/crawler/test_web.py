"""Cookies, Referer and Redirect in real crawls."""

from pathlib import Path

from scrapy.downloadermiddlewares.retry import get_retry_request

from tests.support import spider
from tests.support.origin import page, redirect, site, wait_until


class ReusingSpider(spider.PlanSpider):
    handle_httpstatus_list = [301]

    def parse(self, response):
        if response.url.endswith("/account") and not response.meta.get("retry_times"):
            yield get_retry_request(response.request, spider=self)
            yield response.request.replace(url=self.plan["elsewhere"])
        yield from super().parse(response)


class LateCookies:
    def process_request(self, request):
        if request.url.endswith("/given"):
            request.cookies = {"late": "1"}
        elif request.url.endswith("/jar"):
            request.meta["cookiejar"] = "other"
        elif request.url.endswith("/apart"):
            request.meta["dont_merge_cookies"] = True


def cookies(origin, path):
    return [hit.headers.get("cookie") for hit in origin.seen(path)]


def test_a_login_works_as_in_a_browser(serve, crawl, route):
    def gate(hit):
        passed = "ok=1" in hit.headers["cookie"]
        return page() if passed else redirect("/gate", headers=[("Set-Cookie", "ok=1")])

    login = redirect("/home", 303, [("Set-Cookie", "sid=new")])
    origin = serve(site({"/login": login, "/home": page("/old"), "/old": redirect("/gate"), "/gate": gate}))
    start = {"url": origin.url("/login"), "method": "POST", "body": "a=1", "cookies": {"sid": "old"}}
    result = crawl([start], route=route)
    assert result.paths == ["/gate", "/home"] and cookies(origin, "/gate") == ["sid=new", "sid=new; ok=1"]
    assert [hit.headers["referer"] for hit in origin.seen("/gate")] == [origin.url("/home")] * 2


def test_a_spider_may_reuse_requests_and_handle_redirects(serve, crawl):
    pages = {
        "/": page("/account", "/moved", headers=[("Set-Cookie", "sid=1")]),
        "/account": page(headers=[("Set-Cookie", "sid=2")]),
        "/moved": redirect("/never", 301),
    }
    origin = serve(site(pages), hosts=2)
    result = crawl(
        [origin.url()],
        "middleware: {guard: {private: allow}}",
        spider=Path(__file__),
        elsewhere=origin.url("/elsewhere", 1),
    )
    assert cookies(origin, "/account") == ["sid=1", "sid=2"] and cookies(origin, "/elsewhere") == [None]
    assert "/moved" in result.paths and not origin.seen("/never")


def test_scrapys_settings_keep_their_meaning(serve, crawl):
    pages = {
        "/": redirect("/a", 300, [("Set-Cookie", "sid=new")]),
        "/a": page("/b"),
        "/b": redirect("/never"),
    }
    origin = serve(site(pages))
    settings = {
        "REDIRECT_HTTP_CODES": [300],
        "REFERRER_POLICY": "quiet",
        "REFERRER_POLICIES": {"quiet": "scrapy.spidermiddlewares.referer.NoReferrerPolicy"},
        "DEFAULT_REQUEST_HEADERS": {"Cookie": "sid=old"},
        "COOKIES_DEBUG": True,
        "LOG_LEVEL": "DEBUG",
    }
    result = crawl([origin.url()], settings=settings)
    seen = [(hit.path, hit.headers["cookie"], hit.headers.get("referer")) for hit in origin.seen()]
    assert seen == [("/", "sid=old", None), ("/a", "sid=new", None), ("/b", "sid=new", None)]
    assert "Set-Cookie: sid=new" in result.log and "\nCookie: sid=old" in result.log


def test_credentials_stay_with_their_origin_and_the_proxys_with_the_proxy(serve, crawl):
    pages = {"http://shop.test/": redirect("/same"), "http://shop.test/same": redirect("http://other.test/")}
    proxy = serve(site(pages))
    meta = {"proxy": proxy.url("").replace("//", "//me:pw@")}
    crawl([{"url": "http://ann:pw@shop.test/", "meta": meta}])
    seen = [("authorization" in hit.headers, "proxy-authorization" in hit.headers) for hit in proxy.hits]
    assert seen == [(True, True), (True, True), (False, True)]


def test_a_secret_among_the_default_headers_stays_off_a_hop_to_another_origin(serve, crawl, route):
    pages = {"/": redirect("/same"), "/same": lambda _: redirect(origin.url("/other", 1))}
    origin = serve(
        site({**pages, "/other": [page(status=503, headers=[("Set-Cookie", "b=2")])] * 2 + [page()]}), hosts=2
    )
    secrets = {"authorization": "Bearer t", "x-api-key": "k", "cookie": "a=1", "host": "shop.test"}
    settings = {"DEFAULT_REQUEST_HEADERS": {**secrets, "x-plain": "1"}, "ROBOTSTXT_OBEY": True}
    crawl([origin.url()], "middleware: {retry: {base_delay: 1ms}, guard: {private: allow}}", settings, route=route)
    assert secrets.items() <= origin.seen("/same")[0].headers.items()
    assert cookies(origin, "/other") == [None, "b=2", "b=2"]
    elsewhere = origin.seen("/robots.txt", 1) + origin.seen("/other")
    assert [(secrets.items() & hit.headers.items(), hit.headers["x-plain"]) for hit in elsewhere] == [(set(), "1")] * 4


def test_a_projects_later_middleware_may_set_cookies_and_their_meta_keys(serve, crawl):
    paths = ["/given", "/jar", "/apart"]
    origin = serve(site({"/": page(*paths, headers=[("Set-Cookie", "sid=1")])}))
    crawl([origin.url()], settings={"DOWNLOADER_MIDDLEWARES": {f"{__name__}.LateCookies": 543}})
    assert [cookies(origin, path) for path in paths] == [["sid=1; late=1"], [None], [None]]


def test_jobdir_keeps_every_jar(serve, crawl, tmp_path):
    origin = serve(site({"/login": page(headers=[("Set-Cookie", "sid=7")])}))
    for path in ("/login", "/account"):
        crawl([{"url": origin.url(path), "meta": {"cookiejar": 3}}], settings={"JOBDIR": str(tmp_path / "job")})
    assert cookies(origin, "/account") == ["sid=7"]


def test_cookies_survive_a_kill(serve, launch, crawl, tmp_path):
    origin = serve(site({"/": page("/slow", headers=[("Set-Cookie", "sid=7")]), "/slow": page(delay=60)}))
    yaml, file = "middleware: {cookies: {persist: true}}", tmp_path / ".foxmw" / "cookies" / "plan.json"
    first = launch([origin.url()], yaml)
    wait_until(lambda: file.exists() and "sid" in file.read_text(), timeout=50)
    first.process.kill()
    crawl([origin.url("/account")], yaml)
    assert cookies(origin, "/account") == ["sid=7"]
