"""The link caches may change nothing but the speed."""

from urllib.parse import urljoin

from hypothesis import given, settings
from hypothesis import strategies as st
from w3lib.url import safe_url_string

from foxmw.crawler.speedups.links import join, make_safe

PIECES = [
    "a",
    "x",
    "b.html",
    ".",
    "..",
    "/",
    "//",
    "?",
    "#",
    "#x",
    ";",
    ":",
    "@",
    " ",
    "\t",
    "\\",
    "%",
    "%41",
    "é",
    "[",
    "80",
]
SCHEMES = ["", "", "", "http://", "https://", "http:", "ftp://", "mailto:", "data:"]
tails = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
links = st.tuples(st.sampled_from(SCHEMES), tails).map("".join)
bases = st.tuples(
    st.sampled_from(["http://h", "http://h/", "https://h/d/", "http://u@h:8/d/p", "file:///"]), tails
).map("".join)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ValueError as error:
        return type(error)


@settings(max_examples=3000)
@given(bases, links)
def test_a_link_resolves_as_without_the_cache(base, link):
    assert outcome(join, base, link) == outcome(urljoin, base, link)


@settings(max_examples=2000)
@given(bases | links, st.sampled_from(["utf-8", "cp1252", "utf-16"]))
def test_a_url_is_escaped_as_without_the_cache(url, encoding):
    assert outcome(make_safe, url, encoding) == outcome(safe_url_string, url, encoding)
