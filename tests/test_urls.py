from contextlib import suppress
from urllib.parse import unquote_to_bytes

import ada_url
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request

from foxmw.identity import request_key
from foxmw.urls import DomainMap, canonical, origin_of, redact, site_of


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
        ("http://0x7f.1/", "http://127.0.0.1"),
        ("http://[0:0::1]:81/", "http://[::1]:81"),
    ],
)
def test_an_origin_has_one_spelling(url, text):
    assert origin_of(url).text == text


@given(ANY_URL)
def test_any_text_has_an_origin_a_canonical_form_and_a_redacted_one(url):
    assert all(isinstance(each, str) for each in (origin_of(url).text, canonical(url, {"a"}), redact(url)))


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


@given(
    st.sampled_from(["token", "api_key", "X-Amz-Signature", "PASSWORD", "sid", "jsessionid", "key", "user[password]"]),
    st.sampled_from(["?", "?page=1&", ";", "#"]),
    soup(*"a=@:/?%+"),
)
def test_a_secret_parameter_is_hidden_and_the_rest_is_kept(name, start, noise):
    url = f"https://shop.test/a{start}{name}={noise}hush{noise}&sort=up"
    assert redact(url) == f"https://shop.test/a{start}{name}=***&sort=up"


@given(soup(*"a:@%"))
def test_credentials_are_hidden(noise):
    assert redact(f"redis://{noise}hush{noise}@shop.test/a@b") == "redis://***@shop.test/a@b"


@pytest.mark.parametrize(
    "url", ["https://shop.test/?next=https://a.test/?token=hush", "https://shop.test/?u=//a:hush@b"]
)
def test_a_secret_in_a_nested_url_is_hidden(url):
    assert "hush" not in redact(url)


@pytest.mark.parametrize(
    ("host", "site"),
    [("a.b.shop.co.uk", "shop.co.uk"), ("a.b.github.io", "b.github.io"), ("co.uk", ""), ("10.0.0.1", "10.0.0.1")],
)
def test_a_site_is_the_registrable_domain(host, site):
    assert site_of(host) == site


def test_the_longest_domain_that_covers_a_host_wins():
    domains = DomainMap({"Shop.Test.": 1, "api.shop.test": 2})
    assert [domains.get(host, 0) for host in ("shop.test", "v1.api.shop.test", "evilshop.test", "")] == [1, 2, 0, 0]
