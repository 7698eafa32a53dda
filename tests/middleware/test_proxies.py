"""Proxies, and the pool that they share with keys: in a Client, in virtual time."""

from base64 import b64decode
from collections import Counter, defaultdict
from itertools import product
from random import Random

import pytest
from scrapy import Request
from scrapy.exceptions import DownloadFailedError
from scrapy.settings import Settings

from foxmw import CircuitOpen, ConfigError, FoxmwError, HostRefused, StatusError
from foxmw.builder import load_config
from foxmw.limits import Pause
from foxmw.middleware.pool.rotation import Member, Rotation
from foxmw.middleware.proxies.address import read_proxies
from foxmw.middleware.proxies.handlers import Handlers
from foxmw.middleware.proxies.options import ProxiesOptions
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from foxmw.transport.errors import ProxyUnreachable, TunnelRefused
from tests.support.virtual import ending, fetch_all, to

SHOP = "https://shop.test"
CHALLENGE = "<title>Just a moment...</title><script>window._cf_chl_opt={}</script>"
FAULTS = {
    "dead": ProxyUnreachable(),
    "reset": DownloadFailedError(),
    "407": reply(407),
    "connect 407": TunnelRefused("Could not open CONNECT tunnel with proxy p [{'status': 407, 'reason': b''}]", 407),
    "403": reply(403),
    "429": reply(429),
    "hold": reply(429, headers={"Retry-After": "60"}),
    "502": reply(502),
    "block": reply(200, CHALLENGE, {"cf-mitigated": "challenge"}),
}


def pages(count):
    return [f"{SHOP}/{n}" for n in range(count)]


def urls(count):
    return [f"http://p{n}.test:80" for n in range(count)]


def pool(count, **sections):
    return {"middleware": {"proxies": {"urls": urls(count)}, **sections}}


class Network:
    """Answers with `answer(number of the proxy, request)`, or with a page if that gives nothing."""

    def __init__(self, answer=lambda proxy, request: None):
        self.answer, self.clock, self.sent = answer, FakeClock(), []

    def _serve(self, request):
        proxy = request.meta.get("proxy")
        self.sent.append((proxy and int(proxy[8:].partition(".")[0]), request.url))
        return self.answer(self.sent[-1][0], request) or reply(delay=0.1)

    def run(self, config, requests, together=True):
        self.results = fetch_all(
            config, ScriptedFetcher(default=self._serve), requests, together=together, clock=self.clock
        )
        self.counts = Counter(proxy for proxy, _ in self.sent)
        return Counter(map(ending, self.results))


@pytest.mark.parametrize("requests", [pages(100), [f"https://h{n}.test/" for n in range(100)]])
def test_the_spread_is_even_for_one_host_and_for_many(requests):
    network = Network()
    assert network.run(pool(5), requests) == {200: 100}
    assert all(19 <= network.counts[proxy] <= 21 for proxy in range(5))
    assert "proxy" not in network.results[0].meta and "Proxy-Authorization" not in network.results[0].request.headers


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("bad", [{0}, {0, 1, 2, 4}])
def test_failing_proxies_rest_and_cost_no_retry(fault, bad):
    network = Network(lambda proxy, request: proxy in bad and FAULTS[fault])
    assert network.run(pool(5, retry={"max_retries": 0}), pages(60)) == {200: 60}
    assert max(network.counts[proxy] for proxy in bad) <= 6 and network.clock.now() < 4


def test_a_proxy_that_rested_comes_back():
    network = Network(lambda proxy, request: proxy == 0 and network.clock.now() < 10 and FAULTS["dead"])
    assert network.run(pool(2), pages(600)) == {200: 600}
    assert network.counts[0] > 130


@pytest.mark.parametrize("fault", ["dead", "403"])
def test_probes_of_a_mostly_dead_list_leave_the_hosts_rate_to_the_pages(fault):
    network = Network(lambda proxy, request: proxy % 5 and FAULTS[fault])
    assert network.run(pool(100, ratelimit={"requests_per_sec": 10}), pages(500)) == {200: 500}
    assert len(network.sent) <= 500 + 80 + 1.5 * network.clock.now()


def test_a_proxy_that_one_host_refuses_still_serves_others():
    network = Network(lambda proxy, request: proxy == 0 and SHOP in request.url and FAULTS["403"])
    assert network.run(pool(2), [*pages(100), *(f"https://other.test/{n}" for n in range(100))]) == {200: 200}
    assert sum(proxy == 0 and "other" in url for proxy, url in network.sent) == 50


@pytest.mark.parametrize("fault", ["403", "502", "reset", "407"])
def test_bad_urls_rest_no_proxy(fault, caplog):
    bad = pages(200)[20:80]
    network = Network(lambda proxy, request: request.url in bad and FAULTS[fault])
    assert network.run(pool(20, retry={"max_retries": 0}), pages(200))[200] == 140
    assert "rests" not in caplog.text and len(network.sent) <= 140 + 2 * 60 + 20


@pytest.mark.parametrize("fault", ["dead", "407", "connect 407"])
def test_with_no_healthy_proxy_requests_wait_and_never_go_direct(fault, caplog):
    network = Network(lambda proxy, request: network.clock.now() < 200 and FAULTS[fault])
    assert network.run(pool(3, retry={"max_retries": 0}), pages(20)) == {200: 20}
    assert None not in network.counts and network.clock.now() < 220 and len(network.sent) < 120
    assert caplog.text.count("No proxy works") == 1


@pytest.mark.parametrize("fault", ["407", "connect 407", "reset", "502"])
def test_a_pool_that_fails_as_a_whole_for_a_while_loses_no_page(fault):
    network = Network(lambda proxy, request: 0.2 < network.clock.now() < 60 and FAULTS[fault])
    assert network.run(pool(3), pages(20)) == {200: 20} and None not in network.counts


@pytest.mark.parametrize("size", [1, 30])
def test_the_wait_for_a_proxy_ends(size):
    network = Network(lambda proxy, request: FAULTS["dead"])
    assert network.run(pool(size, circuit_breaker={"give_up_after": 60}), pages(20)) == {CircuitOpen: 20}
    assert 60 <= network.clock.now() <= 75


def test_a_post_that_may_have_arrived_is_not_sent_again():
    network = Network(lambda proxy, request: [FAULTS["dead"], FAULTS["502"], None][proxy])
    assert network.run(pool(3), [Request(SHOP, method="POST")]) == {StatusError: 1} and network.counts == {0: 1, 1: 1}


def test_a_jar_keeps_its_proxy_until_that_fails():
    def answer(proxy, request):
        if request.url.endswith("/4") and "retry_times" not in request.meta:
            return reply(503)
        return proxy == 1 and network.clock.now() > 2 and FAULTS["dead"]

    network, used = Network(answer), defaultdict(list)
    assert network.run(pool(4), [Request(url, meta={"cookiejar": n % 3}) for n, url in enumerate(pages(120))]) == {
        200: 120
    }
    for proxy, url in network.sent:
        jar = used[int(url.rpartition("/")[2]) % 3]
        jar += [proxy] * (jar[-1:] != [proxy])
    assert used == {0: [0], 1: [1, 3], 2: [2]}


def test_a_requests_own_proxy_stays_and_only_skip_goes_direct():
    metas = [{"proxy": "http://p9.test"}, {"proxy": None}, {"proxy": "http://p8.test", "_scheme_proxy": True}]
    network = Network()
    requests = [Request(SHOP, meta=meta, dont_filter=True) for meta in (*metas, {"foxmw": {"skip": ["proxies"]}})]
    assert network.run(pool(1), [*requests, "ftp://shop.test/"], together=False) == {200: 4, HostRefused: 1}
    assert [proxy for proxy, _ in network.sent] == [9, 0, 0, None]


class Browser:
    """A download handler that may do anything."""


@pytest.mark.parametrize("handler", [Browser, f"{__name__}.Browser"])
def test_a_handler_that_may_ignore_the_proxy_is_refused_unless_it_is_trusted(handler):
    wary, trusting = ProxiesOptions(urls=urls(1)), ProxiesOptions(urls=urls(1), trusted_handlers=f"{__name__}.Browser")
    for_https = Settings({"DOWNLOAD_HANDLERS": {"https": handler}})
    by_name = Settings({"DOWNLOAD_HANDLERS_BY_NAME": {"browser": handler}})
    request = Request(SHOP, meta={"download_handler": "browser"})
    with pytest.raises(ConfigError, match=r"Browser may ignore .* proxies\.trusted_handlers"):
        Handlers(wary, for_https, in_crawl=True)
    with pytest.raises(HostRefused, match="Browser may ignore"):
        Handlers(wary, by_name, in_crawl=True).check(request, "https")
    for settings in for_https, by_name:
        Handlers(trusting, settings, in_crawl=True).check(request, "https")


def test_socks5_is_refused_with_scrapys_default_handler():
    with pytest.raises(ConfigError, match="cannot use a socks5 proxy"):
        Handlers(ProxiesOptions(urls="socks5://p.test"), Settings(), in_crawl=True)


def test_a_domains_pool_carries_its_robots_txt_tokens_and_redirects(tmp_path):
    answers = {f"{SHOP}/": to("https://cdn.test/"), "https://id.test/": reply(200, '{"access_token": "a"}')}
    auth = {"oauth2": {"token_url": "https://id.test/", "client_id": "a", "client_secret": "b"}}
    config = {"middleware": {"robots_txt": {"enabled": True}}, "domains": {"shop.test": {"auth": auth}}}
    config["domains"]["shop.test"]["proxies"] = {"urls": urls(1)}
    network = Network(lambda proxy, request: answers.get(request.url))
    assert network.run(config, [f"{SHOP}/", "https://other.test/"], together=False) == {200: 2}
    assert [proxy for proxy, _ in network.sent] == [0] * 5 + [None] * 2


def speed(kind, count, limit, each_gets):
    """Pages a second, from a site that allows each identity 5, which the user states or the site publishes or hides."""
    windows = defaultdict(Counter)

    def answer(proxy, request):
        now, identity = network.clock.now(), request.headers.get("X-Key") if kind == "keys" else proxy
        window = windows[identity]
        window[now // 2] += 1
        left = 10 - window[now // 2]
        headers = {"RateLimit-Remaining": max(left, 0), "RateLimit-Reset": f"{2 - now % 2:.3f}"}
        return reply(429 if left < 0 else 200, headers=headers if limit == "published" else None, delay=0.05)

    network, each = Network(answer), {"requests_per_sec": 5} if limit == "stated" else None
    auth = {"headers": [{"X-Key": f"k{n}"} for n in range(count)], "per_key": each}
    domain = {"auth": auth} if kind == "keys" else {"proxies": {"urls": urls(count), "per_proxy": each}}
    config = {"domains": {"shop.test": {**domain, "concurrency": {"per_domain": 2 * count}}}}
    assert network.run(config, pages(each_gets * count)) == {200: each_gets * count}
    return each_gets * count / network.clock.now()


@pytest.mark.parametrize(
    ("kind", "limit"), [*product(["keys", "proxies"], ["stated", "published"]), ("proxies", "hidden")]
)
def test_n_identities_give_n_times_the_speed(kind, limit):
    each_gets = 500 if limit == "hidden" else 50  # A rate takes time to learn.
    assert speed(kind, 3, limit, each_gets) >= 0.9 * 3 * speed(kind, 1, limit, each_gets)


def test_a_used_up_key_leaves_the_others_working_through_any_proxy():
    used = Counter()

    def answer(proxy, request):
        used[key := request.headers["X-Key"]] += 1
        left = (3 if key == b"a" else 1000) - used[key]
        headers = {"X-RateLimit-Remaining": max(left, 0), "X-RateLimit-Reset": 3600}
        return reply(429 if left < 0 else 200, headers=headers, delay=0.1)

    network = Network(answer)
    config = pool(10) | {"domains": {"shop.test": {"auth": {"headers": [{"X-Key": "a"}, {"X-Key": "b"}]}}}}
    assert network.run(config, pages(100)) == {200: 100} and network.clock.now() < 6 and used[b"a"] <= 5


async def log_in(fetch):
    await fetch(f"{SHOP}/login")
    return {"X-Secret": "s3cr3t"}


@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_answers_requests_end_with_no_leak_and_never_go_direct(seed, caplog):
    random, leaks = Random(seed), []
    client = {"token_url": "https://id.test/token", "client_id": "ann", "client_secret": "s3cr3t"}
    auths = [
        {"oauth2": client},
        {"login": f"{__name__}.log_in"},
        {"headers": [{"X-Secret": f"s3cr3t{n}"} for n in "ab"]},
    ]
    hops = [to(url, 307) for url in ("https://other.test/", "http://shop.test/", f"{SHOP}/moved")]
    odd, share = random.sample([*FAULTS.values(), *hops, reply(401), reply(401), reply(503)], 4), random.random() ** 2

    def answer(proxy, request):
        if not request.url.startswith((SHOP, client["token_url"])):
            leaks.extend(name for name in ("Authorization", "X-Secret") if name in request.headers)
            leaks.extend(request.body)
        if random.random() < share:
            return random.choice(odd)
        return reply(200, '{"access_token": "s3cr3t", "expires_in": 5}', delay=0.1)

    caplog.set_level("DEBUG", "foxmw")
    network, config = Network(answer), pool(random.choice([1, 4]), robots_txt={"enabled": seed % 2})
    requests = [Request(url, meta={"cookiejar": random.choice([None, 1])}) for url in pages(20)]
    network.run(config | {"domains": {"shop.test": {"auth": auths[seed % 3]}}}, requests)
    assert not leaks and None not in network.counts and len(network.sent) < 1500
    errors = [each for each in network.results if isinstance(each, Exception)]
    assert all(isinstance(each, FoxmwError | DownloadFailedError | TunnelRefused) for each in errors)
    seen = [str(each) if each in errors else repr(each.request.to_dict()) for each in network.results]
    assert "s3cr3t" not in "".join(seen) + caplog.text


@pytest.mark.parametrize("resting", [0, 9_990])
def test_a_choice_among_ten_thousand_looks_at_few(resting):
    rotation, looks = Rotation([Member(str(n), "") for n in range(10_000)], 0), []

    def pause_of(entry):
        looks.append(entry)
        return Pause(60, "hold") if int(entry.member.name) < resting else Pause()

    for _ in range(20_000):
        rotation.use(rotation.choose(0, pause_of, ())[0])
    assert len(looks) == 20_000 + resting and len(rotation._ready) + len(rotation._waiting) == 10_000


LIST = """# Exported today

10.0.0.1:8080
http://ann:p%40ss@Proxy.test:3128/   # Office
gate.test:7000:bob:a:b@c#d
"socks5h://cy:x@[::1]"
dee:y:10.0.0.2:81
10.0.0.3;82;eve;z
10.0.0.4:83@fay:w
"""


@pytest.mark.parametrize("saved", [LIST, "\ufeff" + LIST.replace("\n", " \r\n"), LIST.replace("\n", "\r").strip()])
def test_a_list_is_read_as_people_save_it(tmp_path, saved):
    (tmp_path / "list").write_bytes(saved.encode())
    read = [(each.url, b64decode((each.authorization or b"")[6:])) for each in read_proxies(tmp_path / "list")]
    assert read == [
        ("http://10.0.0.1:8080", b""),
        ("http://proxy.test:3128", b"ann:p@ss"),
        ("http://gate.test:7000", b"bob:a:b@c#d"),
        ("socks5://[::1]:1080", b"cy:x"),
        ("http://10.0.0.2:81", b"dee:y"),
        ("http://10.0.0.3:82", b"eve:z"),
        ("http://10.0.0.4:83", b"fay:w"),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ann:hunter2", "list:2: expected a proxy such as"),
        ("a.test:80:hunter2", "list:2: expected a proxy such as"),
        ("a.test:80:ann:hunter2 b.test:80:ann:hunter2", "list:2: expected a proxy such as"),
        ("socks4://ann:hunter2@a.test:80", "list:2: expected a proxy whose scheme"),
        ("a.test:99999:ann:hunter2", "list:2: expected a proxy whose port"),
        ("ann:12:hunter2:x@a.test:80", "list:2: this proxy can be read in two ways"),
        ("# a.test:80", "lists no proxy"),
    ],
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, line, words):
    (tmp_path / "list").write_text(f"\n{line}\n")
    with pytest.raises(ConfigError, match=f"middleware.proxies.file: .*{words}") as caught:
        load_config({"middleware": {"proxies": {"file": tmp_path / "list"}}})
    assert "hunter2" not in str(caught.value)


def test_a_domains_list_replaces_the_general_one(tmp_path):
    (tmp_path / "list").write_text("p7.test:80")
    network = Network()
    network.run(
        pool(1) | {"domains": {"shop.test": {"proxies": {"file": tmp_path / "list"}}}}, [*pages(2), "https://b.test"]
    )
    assert network.counts == {7: 2, 0: 1}
