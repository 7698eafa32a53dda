"""Auth and Proxies in real crawls: the recipes of the manual, and what must never leak."""

import json
import re
from base64 import b64decode, b64encode
from collections import Counter
from random import Random
from urllib.parse import urlsplit

import pytest
import scrapy
from redis import Redis

from tests.support.origin import Reply, page, redirect
from tests.support.paths import ROOT
from tests.support.wire import Socks, Wire, ok


def recipe(title):
    return re.search(rf"## {title}\n.*?```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)[1]


def test_the_recipe_for_an_oauth_api_keeps_each_keys_quota(serve, crawl, monkeypatch):
    def api(hit):
        if hit.path != "/token":
            return page()
        client, _, secret = b64decode(hit.headers["authorization"][6:]).decode().partition(":")
        return Reply(200, json.dumps({"access_token": client})) if secret.startswith("s3cr3t") else Reply(401)

    origin = serve(api, hosts=2)
    for n in "123":
        monkeypatch.setenv(f"SECRET_{n}", f"s3cr3t{n}")
    yaml = recipe("An OAuth API with three keys").replace("https://id.example.com", origin.url("", 1))
    yaml = yaml.replace("api.example.com", "127.1.0.1").replace("1000", "10")
    result = crawl([{"url": origin.url(f"/{n}"), "meta": {"foxmw": {"max_wait": 5}}} for n in range(33)], yaml)
    assert len(result.pages) == 30 and "WaitBudgetExceeded" in result.error_types
    used = Counter(hit.headers["authorization"] for hit in origin.seen(host=0))
    assert used == {"Bearer one": 10, "Bearer two": 10, "Bearer three": 10}


async def log_in(fetch):
    await fetch("http://shop.example/login")
    await fetch(scrapy.Request("http://shop.example/login", method="POST", body="password=hunter2"))


def test_the_recipe_for_a_shop_gets_every_page_through_one_good_proxy(serve, crawl, refusing, tmp_path):
    left = {}

    def shop(hit):
        if hit.host.endswith(".1"):
            return page(status=403)
        if hit.method == "POST":
            left[cookie := f"sid={len(left)}"] = 25
            return redirect("/welcome", headers=[("Set-Cookie", cookie)])
        if hit.path[-1].isdigit():
            if left.get(cookie := hit.headers.get("cookie"), 0) <= 0:
                return redirect("/login?next=/")
            left[cookie] -= 1
        return page()

    proxies = serve(shop, hosts=4)
    (tmp_path / "proxies.txt").write_text("\r\n".join([refusing, *(proxies.url("", n) for n in range(4))]))
    yaml = recipe("A shop behind a login, through proxies").replace("myproject.auth", __name__)
    urls = [f"http://shop.example/{n}" for n in range(60)]
    result = crawl(urls, yaml, {"HTTPCACHE_ENABLED": True}, route="middleware")
    assert sorted(each["url"] for each in result.pages) == sorted(urls) and len(left) == 3
    assert len({hit.host for hit in proxies.hits if hit.status != 403}) == 1 and len(proxies.seen(host=0)) == 1
    assert re.search(r"proxy 127\.1\.0\.1:\d+ +0 +1 +0 ", result.log) and "retry/count" not in result.stats
    sent = len(proxies.hits)
    assert len(crawl(urls, yaml, {"HTTPCACHE_ENABLED": True}).pages) == 60 and len(proxies.hits) == sent


def test_a_refused_proxy_rests_long_before_the_queue_is_through_and_a_socks5_one_serves(serve, crawl):
    refused = serve(lambda hit: page(status=403))
    with Socks(b"ann:hunter2") as socks, Wire({f"/{n}": ok() for n in range(40)}) as site:
        listed = [refused.url(""), f"socks5://{socks.url('')[7:]}:ann:hunter2"]
        urls = [site.url(f"/{n}", host="shop.test") for n in range(40)]
        yaml = json.dumps({"middleware": {"proxies": {"urls": listed}}})
        result = crawl(urls, yaml, {"CONCURRENT_REQUESTS_PER_DOMAIN": 1})
    assert len(result.pages) == 40 and socks.requests and len(refused.hits) <= 4 and "refuses it (403)" in result.log


def test_a_jar_keeps_its_proxy_in_a_resumed_job(serve, crawl):
    proxies = serve(lambda hit: page(*[f"/{(n := int(hit.path[17:])) + 1}"][: n < 12]), hosts=3)
    urls, start = [proxies.url("", n) for n in range(3)], [{"url": "http://shop.test/0", "meta": {"cookiejar": 1}}]
    for listed, most in (urls, 4), (urls[::-1], 0):
        settings = {"JOBDIR": "job", "CLOSESPIDER_PAGECOUNT": most}
        result = crawl(
            start, json.dumps({"middleware": {"proxies": {"urls": listed}}}), settings, link_meta={"cookiejar": 1}
        )
    assert "/12" in result.paths and len({hit.host for hit in proxies.hits}) == 1


@pytest.mark.parametrize(("route", "seed"), [("addon", 1), ("middleware", 2)])
def test_no_secret_leaks_and_nothing_goes_direct_on_a_random_site(serve, crawl, route, seed, refusing, redis, tmp_path):
    direct, random = serve(lambda hit: page(), hosts=2), Random(seed)

    def link():
        return direct.url(f"/{random.randrange(150)}", random.random() < 0.3)

    def answer(hit):
        if hit.path.endswith("/token"):
            return Reply(200, json.dumps({"access_token": f"s3cr3t-a{random.random()}", "refresh_token": "s3cr3t-r2"}))
        if int(hit.path.rpartition("/")[2]) % 20 == 19:
            return Reply(500)
        odd = [
            *(redirect(link(), status) for status in (302, 307)),
            *(Reply(status) for status in (401, 403, 407, 502)),
            page(text=f'<meta http-equiv="refresh" content="0; url={link()}">'),
            Reply(drop=True),
        ]
        return (
            random.choice(odd) if hit.path[-2:] != "/0" and random.random() < 0.3 else page(*(link() for _ in range(5)))
        )

    proxies = serve(answer, hosts=3)
    urls = [url.replace("//", "//ann:s3cr3t-p@") for url in (refusing, *(proxies.url("", n) for n in range(3)))]
    client = {
        "token_url": direct.url("/token"),
        "client_id": "ann",
        "client_secret": "s3cr3t-c",
        "refresh_token": "s3cr3t-r1",
    }
    auth = {"oauth2": client, "headers": [{"X-Shop": "s3cr3t-k1"}, {"X-Shop": "s3cr3t-k2"}]}
    config = {
        "middleware": {"proxies": {"urls": urls}, "retry": {"base_delay": 0.01}, "concurrency": {"per_domain": 8}},
        "domains": {"127.1.0.1": {"auth": auth}},
        "monitor": {"report": "report.html", "summary": "summary.json"},
        "limiter": {"backend": "redis", "timeout_ms": 5000},
        "redis": {"url": redis.url},
    }
    settings = {"LOG_LEVEL": "DEBUG", "JOBDIR": "job", "HTTPCACHE_ENABLED": True, "CLOSESPIDER_PAGECOUNT": 100}
    to_lose = {"url": direct.url("/19"), "priority": 9, "meta": {"max_retry_times": 0}}
    result = crawl([to_lose, direct.url("/0"), direct.url("/0", 1)], json.dumps(config), settings, route=route)

    assert len(result.pages) > 40 and result.stats["foxmw/lost"] and not direct.hits
    ours = [hit for hit in proxies.hits if urlsplit(hit.target).hostname == "127.1.0.1"]
    assert all("s3cr3t-k" in hit.headers["x-shop"] for hit in ours if not hit.path.endswith("robots.txt"))
    assert not [hit for hit in proxies.hits if hit not in ours and hit.headers.keys() & {"x-shop", "authorization"}]
    assert "key 2 of 127.1.0.1" in (tmp_path / "report.html").read_text()
    with Redis.from_url(redis.url) as client:
        assert client.keys() and not client.keys("*s3cr3t*")
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "foxmw.yaml"]
    assert {"job", "httpcache", "lost"} <= {part for path in files for part in path.parts}
    secret = re.compile(b"s3cr3t|" + b64encode(b"ann:s3cr3"))
    assert [path.parent.name for path in files if secret.search(path.read_bytes())] == ["tokens"]
