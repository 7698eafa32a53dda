"""Nothing here opens a socket: the fetcher is scripted, and so are its look-ups."""

from ipaddress import ip_address

import pytest
from scrapy import Request

from foxmw import ConfigError, HostRefused, PrivateAddress
from foxmw.middleware import Guard, Redirect
from foxmw.testing import ScriptedFetcher, reply
from tests.support.virtual import ending, fetch_all

SHOP = "https://shop.test/"
SPELLINGS = [
    *("127.0.0.1", "127.1", "0x7f.1", "0177.0.0.1", "2130706433", "0x7f000001", "127.0.0.1.", "%31%32%37.0.0.1"),
    *("①②⑦.0.0.1", "127。0。0。1", "0", "shop.test@127.0.0.1", "localhost", "LOCALHOST.", "app.localhost"),
    *("[::1]", "[::]", "[0:0:0:0:0:0:0:1]:8080", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "[::127.0.0.1]"),
    *("[64:ff9b::7f00:1]", "[2002:7f00:1::]", "10.0.0.1", "192.168.1", "100.64.0.1", "[fd00::1]"),
]


def outcome(guard, request, **names):
    """The status or the type of error. `names` gives the address of NAME.test."""
    script = ScriptedFetcher()

    async def fetcher(job):
        if job.vet and (address := names.get(job.origin.host.removesuffix(".test"))):
            job.vet(ip_address(address))
        return await script(job)

    (result,) = fetch_all(guard, fetcher, [request])
    assert bool(script.urls) is not isinstance(result, Exception)
    return ending(result)


def redirected(guard, start, *locations):
    fetcher = ScriptedFetcher(default=[*(reply(302, headers={"Location": each}) for each in locations), reply()])
    (result,) = fetch_all([guard, Redirect()], fetcher, [start])
    return ending(result), len(fetcher.urls)


@pytest.mark.parametrize("host", SPELLINGS)
def test_a_private_address_is_refused_in_any_spelling_and_on_any_hop(host):
    url = f"http://{host}/"
    assert outcome(Guard(), url) is PrivateAddress
    assert outcome(Guard(), Request(url, meta={"proxy": "http://proxy.test"})) is PrivateAddress
    assert redirected(Guard(private="named"), SHOP, "/next", url) == (PrivateAddress, 2)


@pytest.mark.parametrize("host", ["8.8.8.8", "134744072", "[2606:4700::1]", "[::ffff:8.8.8.8]", "localhost.test"])
def test_a_public_address_passes(host):
    assert outcome(Guard(), f"http://{host}/") == 200


def test_a_name_is_judged_by_the_address_that_the_fetcher_finds():
    assert outcome(Guard(), SHOP, shop="10.0.0.1") is PrivateAddress
    assert outcome(Guard(), SHOP, shop="8.8.8.8") == 200
    assert outcome(Guard(private="allow"), SHOP, shop="10.0.0.1") == 200


@pytest.mark.parametrize(
    ("entry", "url", "expected"),
    [
        ("10.1.0.0/16", "http://10.1.2.3/", 200),
        ("10.1.0.0/16", "http://[::ffff:10.1.2.3]/", 200),
        ("10.1.0.0/16", SHOP, 200),
        ("10.2.0.0/16", SHOP, PrivateAddress),
        ("10.1.2.3", SHOP, 200),
        ("shop.test", SHOP, 200),
        ("shop.test", "http://10.1.2.3/", PrivateAddress),
        ("localhost", "http://localhost:81/", 200),
        ("fd00::/8", "http://[fd00::1]/", 200),
    ],
)
def test_allow_private_takes_hosts_and_networks(entry, url, expected):
    assert outcome(Guard(allow_private=[entry]), url, shop="10.1.2.3") == expected


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("/next", 200),
        ("http://0xa.1:81/", 200),
        ("http://10.0.0.1:82/", PrivateAddress),
        ("//10.0.0.2:81", PrivateAddress),
    ],
)
def test_the_user_names_one_host_and_port(location, expected):
    assert redirected(Guard(private="named"), "http://10.0.0.1:81/", location)[0] == expected


def test_allow_hosts_names_its_hosts_unless_private_is_deny():
    hosts = ["shop.test", "10.0.0.1"]
    assert redirected(Guard(hosts, private="named"), SHOP, "http://10.0.0.1/")[0] == 200
    assert redirected(Guard(hosts, private="deny"), SHOP, "http://10.0.0.1/")[0] is PrivateAddress


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        *((host, 200) for host in ("shop.test", "WWW.Shop.test.:8080", "xn--bcher-kva.test", "bücher.test")),
        *((host, HostRefused) for host in ("evilshop.test", "shop.test.evil.test", "shop.test@evil.test", "test")),
        *((host, HostRefused) for host in ("ads.shop.test", "a.ADS.shop.test.")),
    ],
)
def test_allow_hosts_covers_subdomains_and_deny_hosts_wins(host, expected):
    options = {"allow_hosts": ["shop.test", "Bücher.test", "ads.shop.test"], "deny_hosts": ["ads.shop.test"]}
    assert outcome(Guard(**options), f"http://{host}/") == expected
    assert redirected(Guard(**options), SHOP, f"http://{host}/")[0] == expected


@pytest.mark.parametrize("host", ["8.8.8.8", "134744072", "[::ffff:8.8.8.8]"])
def test_a_denied_address_is_denied_in_any_spelling(host):
    assert outcome(Guard(deny_hosts=["8.8.8.8"]), f"http://{host}/") is HostRefused


@pytest.mark.parametrize(
    "url", ["http:///10.0.0.1/", "http://:81/", "http:10.0.0.1/?://", "http://10.0.0.1\\.shop.test/"]
)
def test_a_url_in_which_a_browser_would_find_another_host_is_refused(url):
    assert outcome(Guard(["shop.test"]), Request(url, meta={"verbatim_url": True})) is HostRefused


@pytest.mark.parametrize("url", ["file:///notes.html", "FILE://shop.test/notes.html", "s3://bucket/key"])
def test_local_schemes_need_a_trusted_caller_or_allow_schemes(url):
    assert outcome(Guard(), url) is HostRefused
    assert outcome(Guard(private="named"), url) == 200
    assert outcome(Guard(allow_schemes=["file", "s3"]), url) == 200


def test_a_domain_has_its_own_lists():
    config = {"domains": {"shop.test": {"guard": {"allow_private": ["10.0.0.0/8"]}}}}
    addresses = {"shop": "10.0.0.1", "other": "10.0.0.1"}
    assert outcome(config, SHOP, **addresses) == 200
    assert outcome(config, "https://other.test/", **addresses) is PrivateAddress


def test_a_request_cannot_skip_the_guard():
    assert outcome(Guard(), Request("http://10.0.0.1/", meta={"foxmw": {"skip": ["guard"]}})) is ConfigError


@pytest.mark.parametrize(
    ("options", "url", "key"),
    [
        ({}, "http://ann:hush@10.0.0.1/", "allow_private"),
        ({}, "file:///hush", "allow_schemes"),
        ({"allow_hosts": ["a.test"]}, f"{SHOP}?token=hush", "allow_hosts"),
        ({"deny_hosts": ["shop.test"]}, f"{SHOP}?token=hush", "deny_hosts"),
    ],
)
def test_a_refusal_names_the_key_that_lifts_it_and_no_secret(options, url, key):
    (error,) = fetch_all(Guard(**options), ScriptedFetcher(), [url])
    assert f"guard.{key}" in str(error) and "hush" not in str(error)
