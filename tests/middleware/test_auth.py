"""Auth in a Client, in virtual time."""

import asyncio
import json
import shutil
import stat
from base64 import b64decode
from collections import Counter
from urllib.parse import parse_qsl

import pytest
from scrapy import Request

from foxmw import AuthFailed, Client, ConfigError, StatusError, WaitBudgetExceeded
from foxmw.builder import load_config
from foxmw.middleware import Auth
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.paths import ROOT
from tests.support.virtual import ending, fetch_all, to

API, TOKEN_URL = "https://api.test", "https://id.test/token"
CLIENT = {"token_url": TOKEN_URL, "client_id": "ann", "client_secret": "s3cr3t"}


def pages(count, base=API):
    return [f"{base}/{n}" for n in range(count)]


def config(auth, **more):
    return {"domains": {"api.test": {"auth": auth, **more}}}


def header(request, name="Authorization"):
    return (request.headers.get(name) or b"").decode()


class OAuthServer:
    """Its tokens last for `life` seconds or `uses` requests. Refresh tokens rotate."""

    def __init__(self, *, life=3600, uses=10**9, basic=True, refresh="r0", bad=()):
        self.life, self.uses, self.basic, self.refresh, self.bad = life, uses, basic, refresh, bad
        self.clock = FakeClock()
        self.tokens, self.asked, self.used, self.refused = {}, [], Counter(), 0
        self.down = lambda now: False
        self.fetcher = ScriptedFetcher({"/token": self.issue}, self.serve)

    def issue(self, request):
        form = dict(parse_qsl(request.body.decode()))
        self.asked.append(form)
        if self.down(self.clock.now()):
            return reply(503)
        secret = b64decode(header(request)[6:]).decode().partition(":")[2] if self.basic else form.get("client_secret")
        if secret != "s3cr3t":
            return reply(401, json.dumps({"error": "invalid_client", "error_description": f"{secret} is wrong"}))
        if form.get("refresh_token", self.refresh) != self.refresh:
            return reply(400, '{"error": "invalid_grant"}')
        token, self.refresh = f"t0k3n{len(self.tokens)}", f"r{len(self.tokens) + 1}"
        self.tokens[token] = self.clock.now() + self.life
        answer = {"access_token": token, "expires_in": str(self.life), "refresh_token": self.refresh}
        return reply(200, json.dumps(answer), delay=0.05)

    def serve(self, request):
        token = header(request).removeprefix("Bearer ")
        self.used[token] += 1
        if self.tokens.get(token, 0) <= self.clock.now() or self.used[token] > self.uses or request.url in self.bad:
            self.refused += 1
            return reply(401, delay=0.01)
        return reply(delay=0.1)

    def run(self, config, requests, together=True):
        return [*map(ending, fetch_all(config, self.fetcher, requests, together=together, clock=self.clock))]


@pytest.mark.parametrize(("uses", "width"), [(25, 2), (25, 16), (3, 8)])
def test_a_refused_token_is_renewed_once_and_costs_no_retry(uses, width):
    server = OAuthServer(uses=uses)
    settings = config({"oauth2": CLIENT}, retry={"max_retries": 0}, concurrency={"per_domain": width})
    assert server.run(settings, pages(75)) == [200] * 75
    assert len(server.tokens) == 75 // uses


def test_a_token_is_renewed_before_it_expires_however_long_requests_wait():
    server = OAuthServer(life=60)
    assert server.run(config({"oauth2": CLIENT}, ratelimit={"min_delay": 100}), pages(10)) == [200] * 10
    assert (server.refused, len(server.tokens)) == (0, 10)


@pytest.mark.parametrize("expires_in", [None, 0, -1, "soon", [], 1e999, 0.01, "1"])
def test_an_odd_lifetime_loses_no_page(expires_in):
    token = reply(200, json.dumps({"access_token": "a", "expires_in": expires_in}), delay=0.05)
    fetcher = ScriptedFetcher({TOKEN_URL: token}, reply(delay=0.5))
    assert {*map(ending, fetch_all(config({"oauth2": CLIENT}), fetcher, pages(6), together=True))} == {200}
    assert fetcher.urls.count(TOKEN_URL) <= (12 if expires_in in (0.01, "1") else 1)


def test_the_token_request_follows_the_rfc_and_falls_back_to_the_body():
    server = OAuthServer(basic=False)
    client = CLIENT | {"scope": "read write", "params": {"audience": "shop"}}
    assert server.run(config({"oauth2": client}), pages(2)) == [200, 200]
    basic = {"grant_type": "client_credentials", "scope": "read write", "audience": "shop"}
    assert server.asked == [basic, basic | {"client_id": "ann", "client_secret": "s3cr3t"}]


def test_a_redirect_of_the_token_request_is_not_followed():
    fetcher = ScriptedFetcher({TOKEN_URL: to("https://other.test/token", 307)})
    (error,) = fetch_all(config({"oauth2": CLIENT}), fetcher, [API])
    assert "answered 307" in str(error) and set(fetcher.urls) == {TOKEN_URL}


@pytest.mark.parametrize(
    "body", ["", "[]", "<p>Hi", '{"access_token": 1}', '{"access_token": "a\\r\\nb", "error": []}']
)
def test_an_answer_with_no_usable_token_fails_clearly(body):
    (error,) = fetch_all(config({"oauth2": CLIENT}), ScriptedFetcher({TOKEN_URL: reply(200, body)}), [API])
    assert isinstance(error, AuthFailed) and "200 with no token" in str(error)


def test_wrong_credentials_are_tried_three_times_and_never_shown(caplog):
    server, settings = OAuthServer(), config({"oauth2": CLIENT | {"client_secret": "hunter2"}})
    errors = fetch_all(settings, server.fetcher, pages(40), together=True, clock=server.clock)
    assert {type(each) for each in errors} == {AuthFailed} and len(server.fetcher.requests) == 3
    assert "domains.api.test.auth" in str(errors[0]) and "invalid_client" in str(errors[0])
    assert "hunter2" not in str(errors[0]) + caplog.text


def test_credentials_that_failed_are_tried_again_after_a_rest():
    server = OAuthServer()
    server.down = lambda now: now < 100

    async def main():
        async with Client.from_config(config({"oauth2": CLIENT}), server.fetcher, clock=server.clock) as client:
            with pytest.raises(AuthFailed):
                await client.fetch(API)
            await asyncio.sleep(400)
            return await asyncio.gather(*map(client.fetch, pages(5)))

    assert [each.status for each in server.clock.run(main())] == [200] * 5


def test_an_outage_of_the_token_server_is_waited_for():
    server = OAuthServer(uses=5)
    server.down = lambda now: 0.1 < now < 120
    assert server.run(config({"oauth2": CLIENT}), pages(10)) == [200] * 10
    assert server.clock.now() < 140 and len(server.asked) < 25


def test_max_wait_holds_while_a_session_is_renewed():
    fetcher = ScriptedFetcher({TOKEN_URL: reply(200, '{"access_token": "a"}', delay=5)})
    request = Request(API, meta={"foxmw": {"max_wait": 1}})
    assert ending(*fetch_all(config({"oauth2": CLIENT}), fetcher, [request])) is WaitBudgetExceeded


@pytest.mark.parametrize(("together", "most_tokens"), [(True, 4), (False, 3)])
def test_pages_that_are_always_refused_are_to_blame_themselves(together, most_tokens):
    bad = pages(100)[30:50]
    server = OAuthServer(bad=bad)
    results = server.run(config({"oauth2": CLIENT}), pages(100), together)
    assert results == [StatusError if url in bad else 200 for url in pages(100)]
    assert len(server.tokens) <= most_tokens


def test_a_rotated_refresh_token_survives_a_restart_and_is_private(tmp_path):
    server = OAuthServer(uses=2)
    settings = config({"oauth2": CLIENT | {"refresh_token": "r0"}}) | {"state_dir": tmp_path}
    assert server.run(settings, pages(3)) + server.run(settings, pages(1)) == [200] * 4
    assert [form["refresh_token"] for form in server.asked] == ["r0", "r1", "r2"]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o77 for path in tmp_path.rglob("*")} == {0}
    server.refresh = "new"
    assert server.run(config({"oauth2": CLIENT | {"refresh_token": "new"}}) | {"state_dir": tmp_path}, [API]) == [200]


def test_two_clients_do_not_spend_one_refresh_token_twice(tmp_path):
    server = OAuthServer()
    settings = config({"oauth2": CLIENT | {"refresh_token": "r0"}}) | {"state_dir": tmp_path}

    async def run():
        async with Client.from_config(settings, server.fetcher, clock=server.clock) as client:
            await client.fetch(API)

    async def main():
        await asyncio.gather(run(), run())

    server.clock.run(main())
    assert [form["refresh_token"] for form in server.asked] == ["r0", "r1"]


def test_a_stored_token_of_version_1_is_used(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/tokens-v1", tmp_path / "tokens")
    settings = config({"oauth2": CLIENT | {"refresh_token": "r0"}}) | {"state_dir": tmp_path}
    assert OAuthServer(refresh="r1").run(settings, [API]) == [200]


@pytest.mark.parametrize(("content", "words"), [("{", "is damaged"), ('{"version": 2}', "newer foxmw")])
def test_a_token_file_that_cannot_be_read_is_named_and_kept(tmp_path, content, words):
    shutil.copytree(ROOT / "tests/fixtures/tokens-v1", tmp_path / "tokens")
    (file,) = (tmp_path / "tokens").iterdir()
    file.write_text(content)
    server, settings = OAuthServer(), config({"oauth2": CLIENT | {"refresh_token": "r0"}}) | {"state_dir": tmp_path}
    (error,) = fetch_all(settings, server.fetcher, [API])
    assert str(file) in str(error) and words in str(error) and not server.asked and file.read_text() == content


def keyed(answer):
    """A fetcher that answers by the request's key, and the keys in the order that they came."""
    keys = []

    def serve(request):
        keys.append(header(request, "X-Key"))
        return answer(keys[-1], request)

    return ScriptedFetcher(default=serve), keys


def test_keys_share_the_load_and_a_revoked_one_costs_no_page():
    fetcher, keys = keyed(lambda key, request: reply(401 if key == "b" else 200, delay=0.1))
    settings = config({"headers": [{"X-Key": key} for key in "abc"]}, retry={"max_retries": 0})
    assert {*map(ending, fetch_all(settings, fetcher, pages(300), together=True))} == {200}
    assert keys.count("b") <= 3 and min(keys.count("a"), keys.count("c")) >= 145


@pytest.mark.parametrize("good_for", [0, 20])
def test_a_wrong_key_is_not_sent_with_every_page(good_for):
    fetcher, keys = keyed(lambda key, request: reply(200 if len(keys) <= good_for else 401, delay=0.1))
    results = Counter(map(ending, fetch_all(config({"headers": {"X-Key": "a"}}), fetcher, pages(99), together=True)))
    assert results[200] == good_for and results[AuthFailed] >= 95 - good_for and len(keys) <= good_for + 5


def test_a_run_of_forbidden_pages_does_not_end_a_good_key():
    bad = pages(100)[10:60]
    fetcher, _ = keyed(lambda key, request: reply(401 if request.url in bad else 200, delay=0.1))
    results = fetch_all(config({"headers": {"X-Key": "a"}}), fetcher, pages(100), together=True)
    assert [*map(ending, results)] == [StatusError if url in bad else 200 for url in pages(100)]


def test_each_keys_quota_outlasts_the_run(tmp_path):
    fetcher, keys = keyed(lambda key, request: reply())
    each = {"quota": {"requests": 3, "per": "day"}, "max_wait": 1}
    settings = config({"headers": [{"X-Key": key} for key in "ab"], "per_key": each})
    settings |= {"state_dir": tmp_path, "limiter": {"backend": "sqlite", "timeout_ms": 5000}}
    results = [ending(result) for _ in range(2) for result in fetch_all(settings, fetcher, pages(4))]
    assert results == [200] * 6 + [WaitBudgetExceeded] * 2 and Counter(keys) == {"a": 3, "b": 3}


def test_the_check_of_a_key_counts_against_its_quota():
    fetcher, keys = keyed(lambda key, request: reply(200 if request.url == f"{API}/0" else 401))
    each = {"quota": {"requests": 10, "window": 3600}, "max_wait": 1}
    fetch_all(config({"headers": {"X-Key": "a"}, "per_key": each}), fetcher, pages(20))
    assert len(keys) == 10 and fetcher.urls.count(f"{API}/0") > 1


def test_a_key_goes_to_no_other_host_and_never_down_to_http(caplog):
    hops = {"/away": "https://other.test/", "/down": "http://api.test/", "/sub": "https://eu.api.test/"}
    fetcher, keys = keyed(lambda key, request: to(hops[request.url[16:]]) if request.url[16:] in hops else reply())
    own = Request(API, headers={"X-Key": "own"})
    link = Request("http://api.test/link", meta={"_foxmw_source": "page"})
    results = fetch_all(config({"headers": {"X-Key": "a"}}), fetcher, [*(API + path for path in hops), own, link])
    assert keys == ["a", "", "a", "", "a", "a", "own", ""] and "gets no credentials" in caplog.text
    assert header(results[2].request, "X-Key") == ""


class Shop:
    """Its sessions last for 10 pages. An expired one gets a new anonymous cookie, as real shops give."""

    def __init__(self):
        self.left, self.fetcher = {}, ScriptedFetcher({"/session": self.log_in, "/login": reply()}, self.serve)

    def log_in(self, request):
        if request.body != b"hunter2":
            return reply(delay=0.1)
        self.left[cookie := f"sid={len(self.left)}"] = 10
        return reply(headers={"Set-Cookie": cookie}, delay=0.1)

    def serve(self, request):
        if "/public/" in request.url:
            return reply(delay=0.1)
        cookie = header(request, "Cookie")
        if "/admin/" in request.url:
            return to("/login")
        if self.left.get(cookie, 0) <= 0 or header(request, "X-Csrf") != "c":
            slow = 0.5 * (len(self.fetcher.requests) % 2)
            return reply(302, "", {"Location": "/login?next=/", "Set-Cookie": "sid=anonymous"}, delay=slow)
        self.left[cookie] -= 1
        return reply(delay=0.1)

    def run(self, login, requests, together=True):
        auth = {"login": f"{__name__}.{login.__name__}", "expired": {"redirects_to": "/login"}}
        return fetch_all(config(auth, concurrency={"per_domain": 4}), self.fetcher, requests, together=together)


async def log_in(fetch, password="hunter2"):
    await fetch(f"{API}/login")
    await fetch(Request(f"{API}/session", method="POST", body=password))
    return {"X-Csrf": "c"}


async def log_in_wrongly(fetch):
    return await log_in(fetch, "wrong")


async def log_in_and_crash(fetch):
    raise KeyError("hunter2")


def test_a_login_is_renewed_once_for_each_expiry():
    shop = Shop()
    assert [each.url for each in shop.run(log_in, pages(50))] == pages(50) and len(shop.left) == 5


def test_each_cookie_jar_has_a_login_of_its_own():
    shop = Shop()
    results = shop.run(log_in, [Request(url, meta={"cookiejar": n % 4}) for n, url in enumerate(pages(80))])
    assert [each.url for each in results] == pages(80) and len(shop.left) == 8


def test_a_wrong_password_is_sent_three_times():
    shop = Shop()
    assert {*map(type, shop.run(log_in_wrongly, pages(50)))} == {AuthFailed}
    assert shop.fetcher.urls.count(f"{API}/session") == 3


@pytest.mark.parametrize("together", [True, False])
def test_a_wrong_password_on_a_site_with_public_pages_costs_a_few_logins_and_only_the_private_pages(together):
    shop, urls = Shop(), [url if n % 5 else f"{API}/public/{n}" for n, url in enumerate(pages(50))]
    results = shop.run(log_in_wrongly, urls, together)
    assert [*map(ending, results)] == [200 if "public" in url else AuthFailed for url in urls]
    assert shop.fetcher.urls.count(f"{API}/session") <= (4 if together else 3)


@pytest.mark.parametrize("together", [True, False])
def test_forbidden_pages_do_not_end_a_good_login_nor_hide_its_expiry(together):
    shop, urls = Shop(), [*pages(4), *pages(6, f"{API}/admin"), *pages(30)[4:], f"{API}/public/0"]
    results = shop.run(log_in, urls, together)
    assert [each.url.partition("?")[0] for each in results] == [f"{API}/login" if "admin" in u else u for u in urls]
    assert len(shop.left) <= 8


def test_a_good_login_that_only_met_forbidden_pages_is_still_renewed_among_public_ones():
    mixed = [each for n, url in enumerate(pages(15)) for each in (url, f"{API}/public/{n}")]
    results = Shop().run(log_in, [f"{API}/public/", *pages(3, f"{API}/admin"), *mixed], together=False)
    assert [each.url for each in results[4:]] == mixed


@pytest.mark.parametrize("elsewhere", ["https://other.test/session", "http://api.test/session"])
def test_a_redirect_takes_the_logins_form_to_no_other_origin(elsewhere):
    shop = Shop()
    shop.fetcher = ScriptedFetcher({f"{API}/session": to(elsewhere, 307)})
    (error,) = shop.run(log_in, [API])
    assert "redirects the login's form" in str(error) and elsewhere not in shop.fetcher.urls


def test_a_login_outlasts_an_outage_of_its_host():
    shop, clock = Shop(), FakeClock()

    async def flaky(job):
        if 0.5 < clock.now() < 100:
            shop.left = dict.fromkeys(shop.left, 0)
            return await ScriptedFetcher(default=reply(503))(job)
        return await shop.fetcher(job)

    auth = {"login": f"{__name__}.log_in", "expired": {"redirects_to": "/login"}}
    assert [each.url for each in fetch_all(config(auth), flaky, pages(30), together=True, clock=clock)] == pages(30)
    assert clock.now() < 120


def test_an_error_in_the_login_is_placed_and_not_quoted(caplog):
    (error,) = Shop().run(log_in_and_crash, [API])
    assert f"raised KeyError at {__file__}:" in str(error) and "hunter2" not in str(error) + caplog.text


@pytest.mark.parametrize(
    ("auth", "words"),
    [
        ({"headers": "hunter2"}, "auth.headers: expected a list"),
        ({"headers": [{"X-Key": "a"}, {"X-Key": "hunter2\nb"}]}, "headers.1.X-Key: expected one line"),
        ({"headers": {"X-Key": None}}, "X-Key: expected one line"),
        ({"oauth2": {"token_url": TOKEN_URL, "client_secret": "hunter2"}}, "client_id: this key is required"),
        ({"oauth2": {"token_url": TOKEN_URL, "client_id": "hunter2"}}, "client_secret: this key is required"),
        ({"oauth2": CLIENT | {"token_url": "id.test/hunter2"}}, "token_url: expected a URL"),
        ({"oauth2": [CLIENT] * 2, "headers": [{"A": "hunter2"}] * 3}, "one for each client"),
        ({"login": "json.loads"}, "async def"),
        ({"expired": {"statuses": [403]}}, "expected headers, oauth2 or login"),
    ],
)
def test_a_bad_section_is_named_without_its_secret(auth, words):
    with pytest.raises(ConfigError, match=words) as caught:
        load_config(config(auth))
    assert "hunter2" not in str(caught.value)


def test_auth_cannot_be_given_for_all_hosts():
    with pytest.raises(ConfigError, match=r"belongs at domains\.HOST\.auth"):
        load_config({"middleware": {"auth": {"headers": {"X-Key": "a"}}}})
    with pytest.raises(TypeError, match="domains"):
        Auth(headers={"X-Key": "a"})
