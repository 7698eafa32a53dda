"""Each use of `CookiesMiddleware.jars` is run on Scrapy's middleware and on foxmw's layer, and must agree."""

import copy
import pickle
from collections import defaultdict
from http.cookiejar import Cookie

import pytest
from scrapy import Request
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http import Response
from scrapy.http.cookies import CookieJar

from foxmw import Client
from foxmw.middleware import Cookies
from foxmw.testing import FakeClock, ScriptedFetcher, reply

SHOP = "https://www.shop.com/"
LINES = ["sid=1; Path=/", "wide=café; Domain=shop.com; Path=/", "deep=1; Path=/x; Secure"]


def cookie(name, value="9", domain="www.shop.com"):
    return Cookie(0, name, value, None, False, domain, True, False, "/", True, False, None, True, None, None, {})


def filled(*cookies):
    jar = CookieJar()
    for each in cookies:
        jar.set_cookie(each)
    return jar


def listed(jar):
    return sorted((each.domain, each.path, each.name, each.value, each.secure, each.expires) for each in jar)


def header_from(jar):
    jar.add_cookie_header(request := Request(SHOP + "x"))
    return request.headers["Cookie"]


def extract(jar, line):
    jar.extract_cookies(Response(SHOP, headers={"Set-Cookie": line}), Request(SHOP))


USES = {
    "read": lambda m: (listed(m.jars[None]), len(m.jars[None]), listed(m.jars[None].jar), list(m.jars)),
    "look up": lambda m: (None in m.jars, 5 in m.jars, m.jars.get(5), m.jars.pop(5, 0), len(m.jars)),
    "_cookies": lambda m: m.jars[None]._cookies["www.shop.com"]["/"]["sid"].value,
    "add_cookie_header": lambda m: header_from(m.jars[None]),
    "clear": lambda m: m.jars[None].clear(),
    "clear a domain": lambda m: m.jars[None].clear(".shop.com"),
    "clear a name": lambda m: m.jars[None].clear("www.shop.com", "/", "sid"),
    "clear the session": lambda m: m.jars[None].clear_session_cookies(),
    "clear _cookies": lambda m: m.jars[None]._cookies.clear(),
    "set_cookie": lambda m: m.jars[None].set_cookie(cookie("new", "é")),
    "set for a parent": lambda m: m.jars[None].jar.set_cookie(cookie("new", domain="shop.com")),
    "set without a value": lambda m: m.jars[None].set_cookie(cookie("bare", None)),
    "edit a value": lambda m: setattr(m.jars[None]._cookies["www.shop.com"]["/"]["sid"], "value", "2"),
    "extract_cookies": lambda m: extract(m.jars[None], "sid=3"),
    "extract a deletion": lambda m: extract(m.jars[None], "sid=; Max-Age=0"),
    "del": lambda m: m.jars.__delitem__(None),
    "pop": lambda m: listed(m.jars.pop(None)),
    "clear all": lambda m: m.jars.clear(),
    "assign": lambda m: m.jars.__setitem__(None, filled(cookie("new"))),
    "assign all": lambda m: setattr(m, "jars", defaultdict(CookieJar)),
    "alias": lambda m: m.jars.__setitem__(2, m.jars[None]),
    "copy": lambda m: m.jars.__setitem__(2, copy.deepcopy(m.jars[None])),
    "pickle": lambda m: listed(pickle.loads(pickle.dumps(m.jars))[None]),
}


def respond(request):
    return reply(headers={"Set-Cookie": {"login": LINES, "more": ["more=1"]}.get(request.url.rpartition("/")[2], [])})


async def story(stock, fetch, use):
    await fetch(Request(SHOP + "login"))
    result = [use(stock)]
    for path, key in [("x", None), ("more", None), ("x", None), ("x", 2)]:
        header = await fetch(Request(SHOP + path, meta={"cookiejar": key}))
        result.append(sorted((header or b"").split(b"; ")))
    return result, listed(stock.jars[None]), listed(stock.jars[2])


def with_foxmw(steps, *options):
    clock, stock, layer = FakeClock(), CookiesMiddleware(), Cookies(*options)

    async def main():
        async with Client(layer, ScriptedFetcher(default=respond), clock=clock) as client:
            layer.take_over(stock)

            async def fetch(request):
                return (await client.fetch(request)).request.headers.get("Cookie")

            return await steps(stock, fetch)

    return clock.run(main())


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_use_of_the_jars_does_what_it_does_in_scrapy(use):
    stock = CookiesMiddleware()

    async def fetch(request):
        stock.process_request(request)
        stock.process_response(request, Response(request.url, headers=respond(request).headers))
        return request.headers.get("Cookie")

    assert with_foxmw(lambda *ours: story(*ours, use)) == FakeClock().run(story(stock, fetch, use))


@pytest.mark.parametrize(
    ("use", "expected"),
    [("clear", None), ("del", None), ("clear all", None), ("assign", b"new=9"), ("clear a domain", b"sid=1")],
)
def test_edits_apply_to_saved_cookies_and_are_saved(tmp_path, use, expected):
    async def edit(stock, fetch):
        USES[use](stock)

    options = True, tmp_path / "jar.json"
    with_foxmw(lambda stock, fetch: fetch(Request(SHOP + "login")), *options)
    with_foxmw(edit, *options)
    assert with_foxmw(lambda stock, fetch: fetch(Request(SHOP)), *options) == expected


def test_a_host_without_a_dot_has_the_standard_librarys_name():
    async def steps(stock, fetch):
        await fetch(Request("http://localhost/more"))
        stock.jars[None]._cookies["localhost.local"]["/"]["more"].value = "2"
        return await fetch(Request("http://localhost/"))

    assert with_foxmw(steps) == b"more=2"


def test_a_cookie_put_in_a_jar_cannot_split_the_header(caplog):
    async def steps(stock, fetch):
        stock.jars[None] = filled(cookie("good"), cookie("bad", "1\r\nX: 1"))
        return await fetch(Request(SHOP))

    assert with_foxmw(steps) == b"good=9" and "Left out 1" in caplog.text
