"""Links resolve, and are extracted, exactly as Scrapy does it."""

from contextlib import ExitStack
from html import escape
from types import SimpleNamespace
from urllib.parse import urljoin, urlparse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request
from scrapy.exceptions import NotConfigured
from scrapy.http import HtmlResponse, XmlResponse
from scrapy.link import Link
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils.trackref import live_refs
from w3lib.url import canonicalize_url, safe_url_string

from foxmw.crawler.speedups import link_extractor, link_requests
from foxmw.crawler.speedups.links import absolute, canonicalize, join, make_safe, parse, resolver
from tests.support.crawl import needs_2_20

PLAIN = ["a", "x", "b.html", "c.PDF", "/", "/", "/a", "?", "=", "&", "#", "#x", ":", "@", "%", "%41", "80", "+", "~"]
ODD = [".", "..", "//", ";", " ", "\t", "\\", "é", "[", "%2e", "%2E.", "'", "y" * 300]
ORIGINS = ["http://h", "https://h", "http://g.h:8", "http://h:", "http://h:080", "http://1.2", "http://H", "http://h:x"]
STARTS = ["", "", "/", "/", "//", "http://", "https://", "http:", "ftp://", "mailto:", "data:", *ORIGINS]
tails = st.one_of(st.lists(st.sampled_from(pieces), max_size=6).map("".join) for pieces in (PLAIN, PLAIN + ODD))
links = st.tuples(st.sampled_from(STARTS), tails).map("".join)
folders = [*ORIGINS, *(origin + "/" for origin in ORIGINS), "https://h/d/", "http://u@h:8/d/p", "file:///"]
bases = st.tuples(st.sampled_from(folders), tails).map("".join)
encodings = st.sampled_from(["utf-8", "utf-8", "cp1252", "utf-16-le", "shift_jis", "utf-7"])


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ValueError, AttributeError, TypeError) as error:
        return type(error)


@settings(max_examples=1500)
@given(bases, st.none() | bases, links, encodings)
def test_a_link_resolves_and_is_escaped_as_by_the_libraries(base, page, link, encoding):
    def stock(link):
        return urljoin(page or base, safe_url_string(urljoin(base, link), encoding))

    assert outcome(join, base, link) == outcome(urljoin, base, link)
    assert outcome(resolver(base, page or base, encoding), link) == outcome(stock, link)
    assert outcome(absolute, base, link, encoding) == outcome(lambda: safe_url_string(urljoin(base, link), encoding))
    for url in (base, link):
        assert outcome(make_safe, url, encoding) == outcome(safe_url_string, url, encoding)
        assert outcome(parse, url) == outcome(urlparse, url)
        assert outcome(canonicalize, url) == outcome(canonicalize_url, url)


labels = st.sampled_from(["a", "a-b", "xn--a", "a--b", "-a", "0", "1", "01", "255", "256", "0x1", "f", "", "l" * 70])
hosts = st.lists(labels, min_size=1, max_size=5).map(".".join)
ports = st.sampled_from(["", "", ":", ":80", ":443", ":8080", ":08080", ":59999", ":65536"])


@settings(max_examples=600)
@given(hosts, ports, st.sampled_from(["/", "/a.b/c_~", "/a/./b", "/a//b"]))
def test_only_hosts_that_the_libraries_leave_alone_are_taken_as_they_are(host, port, path):
    url = f"http://{host}{port}{path}"
    assert outcome(make_safe, url, "utf-8") == outcome(safe_url_string, url, "utf-8")
    assert outcome(canonicalize, url) == outcome(canonicalize_url, url)


def with_speedup(function, *arguments, speedup=link_extractor):
    with ExitStack() as at_close:
        speedup.apply(SimpleNamespace(at_close=at_close))
        return outcome(function, *arguments)


ELEMENTS = [
    '<a href="{}">plain</a>',
    '<a href="{}"></a>',
    '<A HREF=" {}\n" rel="noopener,NoFollow"> a <b>bold</b> &amp; <!-- c --> tail<script>x</script></A> after',
    '<p><a data-href="{0}z" href="{0}"><img src="{0}i"></a></p>',
    '<map><area href="{}"></map>',
    '<a href>{}</a><a name="x">no link</a>',
    '<svg><a xlink:href="{0}" href="{0}">drawn</a></svg>',
    '<base href="{}">',
]
anchors = st.builds(lambda element, link: element.format(escape(link)), st.sampled_from(ELEMENTS), links)
OPTIONS = {
    "allow": ["a", ["x$", "#"]],
    "deny": ["#x", ["80", "html"]],
    "allow_domains": ["h"],
    "deny_domains": ["g.h"],
    "deny_extensions": [[], ["html"]],
    "restrict_css": ["p", "a"],
    "restrict_xpaths": ["//a/@href"],
    "restrict_text": ["bold"],
    "tags": ["*", ["a", "img"], ["A"], []],
    "attrs": ["*", "src", ["href", "data-href"]],
    "deny_tags": ["area"],
    "canonicalize": [True],
    "unique": [False],
    "strip": [False],
    "process_value": [lambda url: None if "x" in url else url[-3:]],
}
options = st.lists(st.sampled_from([(name, each) for name in OPTIONS for each in OPTIONS[name]]), max_size=2).map(dict)


@settings(max_examples=600)
@given(bases, st.lists(anchors, max_size=6), options, st.sampled_from(["utf-8", "cp1252"]))
def test_an_extractor_gives_the_same_links_with_the_same_text_in_the_same_order(url, anchors, options, encoding):
    response = HtmlResponse(url, body="".join(anchors), encoding=encoding)
    extract = LinkExtractor(**options).extract_links
    assert with_speedup(extract, response) == outcome(extract, response)


class Choosy(LinkExtractor):
    def _link_allowed(self, link, *schemes):
        return link.text == "b"


@pytest.mark.parametrize("cls", [HtmlResponse, XmlResponse])
def test_an_extractor_may_be_changed_or_extended(cls):
    body = b'<p xmlns="http://www.w3.org/1999/xhtml"><a href="http://a/">a</a><a href="http://b/">b</a></p>'
    response, extractor = cls("http://a/", body=body), LinkExtractor(allow_domains="a")

    def texts():
        yield [link.text for link in extractor.extract_links(response)]
        extractor.allow_domains.add("b")
        yield [link.text for link in extractor.extract_links(response)]
        yield [link.text for link in Choosy().extract_links(response)]

    assert with_speedup(list, texts()) == [["a"], ["a", "b"], ["b"]]


ARGUMENTS = {
    "callback": [print, "parse"],
    "errback": [print, 0],
    "method": ["get", "POST"],
    "headers": [{}, {"A": "b"}],
    "body": ["", "é"],
    "cookies": [{}, {"a": "b"}],
    "meta": [{}, {"a": 1}, [("verbatim_url", True)]],
    "encoding": ["cp1251"],
    "priority": [3, True, "1"],
    "dont_filter": [True],
    "cb_kwargs": [{}, {"a": 1}],
    "flags": [["a"]],
}
arguments = st.lists(st.sampled_from([(name, each) for name in ARGUMENTS for each in ARGUMENTS[name]]), max_size=2)


def state_of(request):
    """All that a new request holds. Its number is the last one given out, and Scrapy tracks it for leaks."""
    held = {name: getattr(request, name) for name in Request.__slots__ if name not in ("_id", "__weakref__")}
    return type(request), held, Request("data:,").id - request.id, request in live_refs[Request]


@needs_2_20
@settings(max_examples=600)
@given(bases, links, st.sampled_from([str, Link]), arguments.map(dict), st.sampled_from(["utf-8", "cp1252"]))
def test_a_link_gives_the_same_request(url, link, kind, arguments, encoding):
    response = HtmlResponse(url, encoding=encoding, request=Request("data:,"))
    spider = type("Ruled", (CrawlSpider,), {"rules": [Rule()]})("any")

    def follow():
        request = response.follow(kind(link), **arguments)
        assert request.meta is not arguments.get("meta") and request.cb_kwargs is not arguments.get("cb_kwargs")
        return state_of(request)

    for build in follow, lambda: state_of(spider._build_request(0, Link(link, "text"))):
        assert with_speedup(build, speedup=link_requests) == outcome(build)


@needs_2_20
def test_requests_are_left_to_a_project_that_escapes_urls_its_own_way(monkeypatch):
    monkeypatch.setattr("scrapy.http.request.safe_url_string", lambda url, encoding: url)
    with pytest.raises(NotConfigured, match="has replaced safe_url_string"):
        with_speedup(print, speedup=link_requests)
