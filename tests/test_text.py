import html

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy.http import HtmlResponse, Response, TextResponse

from foxmw.middleware.text import MAX_DEPTH, TextReader, visible_text

URL = "http://shop.test/"


def text_of(body, **options):
    return visible_text(HtmlResponse(URL, body=body.encode() if isinstance(body, str) else body, **options))


@pytest.mark.parametrize(
    ("markup", "lines"),
    [
        ("<title>Shop</title><h1>Caf&eacute;</h1><p>One<br>two", ["Shop", "Café", "One", "two"]),
        ("<p>Price:\n   <b>1</b><i>0</i>&nbsp;EUR</p>", ["Price: 10 EUR"]),
        ("<table><tr><td>1<td>23<tr><td>12<td>3</table>", ["1 23", "12 3"]),
        ("<ul><li>a<li>b</ul>c", ["a", "b", "c"]),
        ("<pre>a\nb</pre>c\nd", ["a", "b", "c d"]),
        ("<body>a</body></html><p>after the end", ["a", "after the end"]),
        ("<?xml version='1.0' encoding='utf-8'?><html><p>é", ["é"]),
    ],
)
def test_each_block_is_a_line(markup, lines):
    assert text_of(markup).split("\n") == lines


@pytest.mark.parametrize(
    "unseen",
    [
        "<script>if (a < b) write('<p>x</p>')</script>",
        "<style>p {color: red}</style>",
        "<!-- x -->",
        "<template><p>x<br>y</p></template>",
        "<span hidden><b>x</b><img src=x>y</span>",
        "<input type=hidden value=x>",
        "<input hidden>",
    ],
)
def test_what_a_browser_does_not_show_is_left_out(unseen):
    assert text_of(f"<div>be{unseen}fore</div>after") == "before\nafter"


@pytest.mark.parametrize("markup", ["<noscript>Price</noscript>", "<div hidden id='S:0'>Price</div>"])
def test_content_that_depends_on_scripts_is_kept(markup):
    assert text_of(markup) == "Price"


@pytest.mark.parametrize("body", [b"", b" \n", b"<!-- -->", b"<", b"\x00"])
def test_a_page_without_words_is_no_error(body):
    assert not any(map(str.isalnum, text_of(body)))


def test_no_depth_or_length_hides_text():
    assert text_of("<div>" * 20_000 + "deep") == "deep"
    assert text_of(f"<p>{'a' * 11_000_000}</p>end").endswith("a\nend")


def test_the_parser_never_works_far_below_the_depth_limit():
    reader = TextReader("<div>" * 10 * MAX_DEPTH + "unread")
    assert reader.too_deep and reader.lines == []


@pytest.mark.parametrize("tag", ["div", "b", "template", "frameset", "x-y"])
def test_a_page_that_is_too_deep_keeps_its_lines_and_hides_its_scripts(tag):
    rest = "<p title='<b>'>a<b>b</b></p><script>if (a<b) x()</script><td>1<td>2</span><br>c"
    assert text_of(f"<{tag}>" * 2 * MAX_DEPTH + rest) == "ab\n1 2\nc"


def test_the_declared_encoding_is_used():
    assert text_of("<meta charset=koi8-r><p>цена".encode("koi8-r")) == "цена"


def test_other_text_keeps_its_lines_and_binary_has_none():
    assert visible_text(TextResponse(URL, body=b'{\r\n  "a": "<b>"\r\n}')) == '{\n  "a": "<b>"\n}'
    assert visible_text(Response(URL, body=b"%PDF")) == ""


def test_a_page_cannot_drive_the_terminal():
    assert text_of("a\x1b[2Jb&#7;") == "a\ufffd[2Jb\ufffd"
    assert visible_text(TextResponse(URL, body=b"\x1b]0;x")) == "\ufffd]0;x"


@given(st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1))
def test_escaped_words_come_back(words):
    markup = "".join(f"<p>{html.escape(word)}</p>" for word in words)
    assert text_of(markup, encoding="utf-8").split("\n") == words
