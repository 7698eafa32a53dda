from contextlib import suppress
from urllib.parse import quote, unquote_to_bytes

import ada_url
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scrapy import Request

from foxmw.urls import SECRET_NAME, DomainMap, canonical, origin_of, redact, request_key, site_of


def soup(*pieces, size=8):
    return st.lists(st.sampled_from(pieces), max_size=size).map("".join)


ANY_URL = st.text() | soup("http://", "file:", *":/@[]?#%.\\ &=1aé\0", "::1", "0x7f", "xn--", "%2e", size=12)
TARGETS = soup(*"/.?&=+;abA", "%61", "%2F", "%2f", "%2B", "%26", "%3D", "%20", "%25", "%2e", "%FF", size=6)


@pytest.mark.parametrize(
    ("url", "text"),
    [
        ("HTTPS://ann:p@w@Shop.Test.:443/a@b", "https://shop.test"),
        ("http://shop.test:443?a", "http://shop.test:443"),
        ("http://shop.test:/", "http://shop.test"),
        ("http://shop.test#@evil.test", "http://shop.test"),
        ("http://Bücher.test:0080/", "http://xn--bcher-kva.test"),
        ("http://shop.test:000000000081/", "http://shop.test:81"),
        ("http://0x7f.1/", "http://127.0.0.1"),
        ("http://[0:0::1]:81/", "http://[::1]:81"),
    ],
)
def test_an_origin_has_one_spelling(url, text):
    assert origin_of(url).text == text


ODD = [*":/@[]?#%.\\ \t-é\0\ud800℀", "/..", "/%2e", ":99999", ":-1", ":٨", "9" * 5000, "a" * 70, "xn--", "[::1%25e]"]
ODD_URL = st.builds(str.__add__, st.sampled_from(["http:", "http://", "https://a.test", "http://a.test/"]), soup(*ODD))


@settings(max_examples=600)
@given(ANY_URL | ODD_URL)
@example("http://a.test/./\ud800")
@example("http:[/.")
def test_no_url_raises(url):
    origin = origin_of(url)
    results = origin.text, site_of(origin.host), canonical(url, {"a"}), redact(url)
    assert all(isinstance(each, str) for each in results)


@settings(max_examples=300)
@given(soup(*":/@[]?#%.1aé℀", "::1", "a.test"))
def test_any_request_has_a_key(rest):
    try:
        request = Request(f"http://{rest}")
    except ValueError:
        request = Request(f"http://shop.test/{rest}")
    assert len(request_key(request)) == 16


@settings(max_examples=300)
@given(soup(*"@:.[]019aAé", "0x", "::", "%41", "test"))
def test_the_host_is_the_one_that_a_browser_finds(authority):
    url, expected = f"http://{authority}/", None
    with suppress(ValueError):
        expected = ada_url.URL(url).hostname.strip("[]").removesuffix(".")
    assert expected in (None, origin_of(url).host)


def meaning(url):
    """What a server reads: the path's segments, and each parameter's values in order."""
    parsed, values = ada_url.URL(url), {}
    for parameter in filter(None, parsed.search[1:].replace("+", " ").split("&")):
        name, *value = map(unquote_to_bytes, parameter.split("=", 1))
        values.setdefault(name, []).append(value)
    return [*map(unquote_to_bytes, parsed.pathname.split("/"))], values


@settings(max_examples=500)
@given(st.sampled_from(["/", "/?"]), TARGETS)
def test_the_canonical_form_keeps_the_meaning_so_different_pages_never_merge(start, target):
    url = f"http://shop.test{start}{target}"
    assert meaning(canonical(url)) == meaning(url)
    assert canonical(canonical(url)) == canonical(url) == canonical(f"{url}#part")


@pytest.mark.parametrize("url", ["/%%361", "/%2%46", "/?a=%%361"])
def test_a_stray_percent_sign_does_not_start_a_new_escape(url):
    url = f"http://shop.test{url}"
    assert meaning(canonical(url)) == meaning(url)


SECRETS = [
    "token", "api_key", "PASSWORD", "sid", "jsessionid", "PHPSESSID", "key", "passcode", "hmac", "appid", "code",
    "accessKeyId", "AWSAccessKeyId", "user[pass]", "user%5Bpass%5D", "userPass", "user.pin", "%74oken", "resetCode",
    "X-Amz-Signature", "X-Goog-Credential", "GoogleAccessId", "sig", "hdnts", "SAMLResponse", "authorization",
]  # fmt: skip


@pytest.mark.parametrize("name", SECRETS)
@settings(max_examples=10)
@given(st.sampled_from(["?", "?page=1&", ";", "#", "#/route?"]), soup(*"a=@:/?%+"))
def test_a_secret_parameter_is_hidden_and_the_rest_is_kept(name, start, noise):
    url = f"https://shop.test/a{start}{name}={noise}hush{noise}&sort=up"
    assert redact(url) == f"https://shop.test/a{start}{name}=***&sort=up"


@given(soup(*"a:@%"))
def test_credentials_are_hidden(noise):
    assert redact(f"redis://{noise}hush{noise}@shop.test/a@b") == "redis://***@shop.test/a@b"


@pytest.mark.parametrize("inner", ["https://a.test/?a=1&token=hush", "//a:hush@b", "code=hush", '{"apiKey": "hush"}'])
@pytest.mark.parametrize("place", ["?next=", "#", "go/", ";to="])
def test_a_nested_secret_is_hidden_however_often_it_is_encoded(inner, place):
    for _ in range(5):
        redacted = redact(f"https://shop.test/{place}{inner}&page=2")
        assert "hush" not in redacted and redacted.startswith("https://shop.test/") and redacted.endswith("&page=2")
        inner = quote(inner, safe="")


@pytest.mark.parametrize(
    "rest",
    [
        "?country_code=de&zipCode=1&author=ann",
        "?design=1&passenger=2&shipping=3",
        "?next=%2Fa%3Fpage%3D2",
        "token/a%20b",
    ],
)
def test_a_url_without_secrets_is_unchanged(rest):
    assert redact(f"https://shop.test/{rest}") == f"https://shop.test/{rest}"


@pytest.mark.parametrize("header", ["X-Country-Code", "Code", "X-App-Id", "X-Author"])
def test_an_ordinary_header_is_not_taken_for_a_secret(header):
    assert not SECRET_NAME.search(header)


@pytest.mark.parametrize(
    ("host", "site"),
    [("a.b.shop.co.uk", "shop.co.uk"), ("a.b.github.io", "b.github.io"), ("co.uk", ""), ("10.0.0.1", "10.0.0.1")],
)
def test_a_site_is_the_registrable_domain(host, site):
    assert site_of(host) == site


def test_the_longest_domain_that_covers_a_host_wins():
    domains = DomainMap({"Shop.Test.": 1, "api.shop.test": 2})
    assert [domains.get(host, 0) for host in ("shop.test", "v1.api.shop.test", "evilshop.test", "")] == [1, 2, 0, 0]


@pytest.mark.parametrize("port", ["81", "0081", "000000000081"])
def test_a_stored_key_does_not_change(port):
    assert request_key(Request(f"http://ann:pw@shop.test:{port}/p")).hex() == "ec34c7ba87586f9640eef84d76e6b080"
