import asyncio
import gzip
import time
import tracemalloc
from base64 import b64encode

import brotli
import pytest
from scrapy.exceptions import (
    DownloadCancelledError,
    DownloadFailedError,
    DownloadTimeoutError,
    ResponseDataLossError,
    UnsupportedURLSchemeError,
)
from scrapy.http import HtmlResponse

from foxmw.compat import DecompressionError
from foxmw.meta import IS_ROBOTS
from foxmw.transport.errors import NotSent
from tests.support.wire import CLOSE, endless, fetching, ok
from tests.transport.replies import CHUNKED, OTHERS, START


def fetch_once(url, options=None, **fields):
    async def main():
        async with fetching(**options or {}) as fetch:
            return await fetch(url, **fields)

    return asyncio.run(main())


def test_a_request_goes_out_with_defaults_under_its_own_headers(wire):
    server = wire()
    headers = {"accept": "text/html", "Accept-Encoding": None, "x-two": ["1", "2"], "Content-Length": "99"}
    response = fetch_once(server.url("?q=1#part"), method="POST", body="abc", headers=headers)
    assert server.requests == [
        b"POST /?q=1 HTTP/1.1\r\nContent-Length: 3\r\nAccept: text/html\r\nX-Two: 1\r\nX-Two: 2\r\n"
        b"Host: 127.0.0.1:%d\r\n\r\nabc" % server.port
    ]
    assert "#" not in response.url and (response.protocol, str(response.ip_address)) == (
        "HTTP/1.1",
        "127.0.0.1",
    )


def test_a_redirect_survives_a_mislabelled_body(wire):
    moved = ok(b"Not gzip", b"Location: /new", b"Content-Encoding: gzip").replace(b"200 OK", b"301 Moved")
    server = wire({"/": moved})
    assert fetch_once(server.url()).headers["Location"] == b"/new"


@pytest.mark.parametrize("rest", [b"Content-Length: 9\r\n\r\nMoved", b"Transfer-Encoding: chunked\r\n\r\n", b""])
def test_a_redirect_survives_being_cut_short(wire, rest):
    server = wire({"/": [b"HTTP/1.1 302 Found\r\nLocation: /new\r\n" + rest, CLOSE]})
    assert fetch_once(server.url()).headers["Location"] == b"/new"


@pytest.mark.parametrize(
    "reply", [START + b"Content-Length: -5\r\n\r\nhello", CHUNKED + b"5\r\nhello\r\n0\r\n"], ids=["length", "chunks"]
)
def test_a_whole_body_survives_a_flaw_in_its_framing(wire, reply):
    assert fetch_once(wire({"/": [reply, CLOSE]}).url()).body == b"hello"


def test_the_status_of_robots_txt_survives_a_mislabelled_body(wire):
    server = wire({"/": ok(b"Not gzip", b"Content-Encoding: gzip").replace(b"200 OK", b"403 No")})
    assert fetch_once(server.url(), meta={IS_ROBOTS: True}).status == 403


def test_a_line_break_in_a_header_becomes_a_space(wire):
    server = wire()
    fetch_once(server.url(), headers={"X-Token": "abc\n", "X-A": "1\r\nX-B: 2\r3"})
    assert b"\r\nX-Token: abc\r\nX-A: 1 X-B: 2 3\r\n" in server.requests[0]


def test_a_large_body_is_held_once(wire):
    size = 20_000_000
    server = wire({"/": ok(bytes(size))})
    tracemalloc.start()
    try:
        assert len(fetch_once(server.url(), {"max_size": size}).body) == size
        assert tracemalloc.get_traced_memory()[1] < 1.3 * size
    finally:
        tracemalloc.stop()


def test_a_host_keeps_its_trailing_dot(wire):
    server = wire()
    fetch_once(server.url(host="site.test."))
    assert b"Host: site.test.:%d\r\n" % server.port in server.requests[0]


def test_a_user_in_the_url_becomes_basic_auth(wire):
    server = wire()
    fetch_once(server.url("/a@b", host="ann:p%40ss@127.0.0.1"))
    fetch_once(server.url("/a@b"))
    assert b"Authorization: Basic " + b64encode(b"ann:p@ss") in server.requests[0]
    assert b"ann" not in server.requests[0] and b"Authorization" not in server.requests[1]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/", {"headers": {"X-A\nX-B": "1"}}),
        ("/", {"method": "GET /\r\n"}),
        ("/a\r\nX-B:2", {"meta": {"verbatim_url": True}}),
        ("/a b?token=secret", {"meta": {"verbatim_url": True}}),
    ],
)
def test_a_request_cannot_add_lines_of_its_own(wire, path, fields):
    server = wire()
    with pytest.raises(ValueError) as raised:
        fetch_once(server.url(path), **fields)
    assert not server.peers and "secret" not in str(raised.value)


def test_only_http_and_https_are_fetched(tmp_path):
    with pytest.raises(UnsupportedURLSchemeError):
        fetch_once(tmp_path.as_uri())


def test_a_compressed_page_comes_back_decoded(wire):
    body = brotli.compress(gzip.compress(b"<p>hello</p>"))
    server = wire({"/": ok(body, b"Content-Encoding: gzip, br", b"Content-Type: text/html")})
    response = fetch_once(server.url())
    assert isinstance(response, HtmlResponse) and response.css("p::text").get() == "hello"
    assert "Content-Encoding" not in response.headers
    assert b"Accept-Encoding: gzip, deflate, br, zstd" in server.requests[0]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (ok(b"hello", b"Content-Encoding: gzip"), DecompressionError),
        (ok(gzip.compress(bytes(100_001)), b"Content-Encoding: gzip"), DownloadCancelledError),
        (START + b"Content-Length: 100001\r\n\r\n", DownloadCancelledError),
        (endless(START + b"\r\n", bytes(4096)), DownloadCancelledError),
        (endless(CHUNKED, b"1000\r\n" + bytes(4096) + b"\r\n"), DownloadCancelledError),
        (OTHERS["/short"], ResponseDataLossError),
        (OTHERS["/bad-chunk"], ResponseDataLossError),
        (OTHERS["/not-http"], DownloadFailedError),
        (OTHERS["/nothing"], DownloadFailedError),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_bad_or_oversized_reply_raises_scrapys_error_and_is_asked_for_once(wire, reply, error):
    server = wire({"/": reply})
    with pytest.raises(error) as raised:
        fetch_once(server.url(), {"max_size": 100_000})
    assert len(server.requests) == 1 and not isinstance(raised.value, NotSent)


def test_the_timeout_covers_a_body_that_keeps_dripping(wire):
    def drip(sock):
        while True:
            sock.sendall(b"x")
            time.sleep(0.02)

    server = wire({"/?token=secret": [START + b"\r\n", drip]})
    with pytest.raises(DownloadTimeoutError, match=r"token=\*\*\* took longer than 0.3 seconds"):
        fetch_once(server.url("/?token=secret"), {"timeout": 0.3})


def test_large_bodies_go_both_ways(wire, authority):
    body = bytes(range(256)) * 20_000
    for tls in (None, authority.server):
        server = wire({"/": ok(body)}, tls=tls)
        assert fetch_once(server.url(), {"tls": authority.client}, method="PUT", body=body).body == body
        assert server.requests[0].endswith(b"\r\n\r\n" + body)
