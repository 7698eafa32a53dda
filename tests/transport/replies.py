"""Odd replies of real servers, by path."""

from tests.support.wire import CLOSE, ok

START = b"HTTP/1.1 200 OK\r\n"
CHUNKED = START + b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"

# Each of these ends by itself and has the body "hello".
HELLO = {
    "/plain": ok(b"hello", b"Content-Type: text/html", b"Connection: keep-alive"),
    "/bare-lf": b"HTTP/1.1 200 OK\nContent-Length: 5\nX-A: 1\n\nhello",
    "/folded": ok(b"hello", b"X-A: one", b"\t two", b"X-B: 2"),
    "/no-colon": ok(b"hello", b"just words", b"X-A: 1"),
    "/no-reason": b"HTTP/1.1 200\r\nContent-Length: 5\r\n\r\nhello",
    "/odd-status": b"HTTP/1.1 999 Caf\xe9 closed\r\nContent-Length: 5\r\n\r\nhello",
    "/early-hints": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n" + ok(),
    "/length-twice": ok(b"hello", b"Content-Length: 5"),
    "/length-list": START + b"Content-Length: 5, 5\r\n\r\nhello",
    "/length-zeros": START + b"Content-Length: 005\r\nContent-Length: 5\r\n\r\nhello",
    "/latin-1": ok(b"hello", b"X-A: caf\xe9 \xff", b"X-Empty:", b"X-Control: a\x01b\rc"),
    "/casing": ok(b"hello", b"etag: 1", b"x-SOME-name: 2", b"set-cookie: a=1", b"SET-COOKIE: b=2"),
    "/json": ok(b"hello", b"Content-Type: Application/JSON; charset=utf-8"),
    "/named.xml": ok(b"hello", b"Content-Type: application/octet-stream"),
    "/attachment": ok(b"hello", b"Content-Disposition: attachment; filename=a.html"),
    "/garbage": ok() + b"and more",
    "/chunked": CHUNKED + CHUNKS,
    "/chunk-extras": CHUNKED + b"5;a=b\r\nhello\r\n0\r\nX-Trailer: 1\r\n\r\n",
    "/chunk-oddities": CHUNKED + b"5; a=b\r\nhello\r\n0;\r\nContent-Length: 5\r\n\r\n",
    "/bom": b"\xef\xbb\xbf" + ok(),
    "/big-head": ok(b"hello", *(b"X-%d: %b" % (n, b"a" * 10_000) for n in range(30))),
    "/chunked-garbage": CHUNKED + CHUNKS + b"and more",
    "/chunked-and-length": START + b"Content-Length: 2\r\nTransfer-Encoding: Chunked\r\n\r\n" + CHUNKS,
}
# Scrapy's own handler fails on these, and browsers do not.
HELLO_BEYOND_SCRAPY = {
    "/spaced-name": ok(b"hello", b"X Odd Name: 1", b"X-A : 2"),
    "/blank-first": b"\r\n" + ok(),
    "/identity": ok(b"hello", b"Transfer-Encoding: identity"),
    "/no-version": b"HTTP 200OK\r\nContent-Length: 5\r\n\r\nhello",
    "/no-status": b" HTTP/1.1\r\nContent-Length: 5\r\n\r\nhello",
    "/chunked-twice": CHUNKED.replace(b"chunked", b"chunked, chunked") + CHUNKS,
    "/chunk-bare-lf": CHUNKED + CHUNKS.replace(b"\r", b""),
    "/chunk-spaces": CHUNKED + b"5  \r\nhello\r\n0\r\n\r\n",
}
OTHERS = {
    "/no-content": b"HTTP/1.1 204 No Content\r\n\r\n",
    "/not-modified": b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n",
    "/empty": ok(b""),
    "/until-close": [b"HTTP/1.0 200 OK\r\n\r\nhello", CLOSE],
    "/short": [START + b"Content-Length: 9\r\n\r\nhello", CLOSE],
    "/short-chunks": [CHUNKED + b"5\r\nhello\r\n", CLOSE],
    "/bad-chunk": [CHUNKED + b"5\r\nhello\r\nzz\r\n", CLOSE],
    "/two-lengths": [ok(b"hello", b"Content-Length: 4"), CLOSE],
    "/not-http": b"SSH-2.0-Server\r\n",
    "/half-a-head": [START + b"X-A", CLOSE],
    "/nothing": CLOSE,
}
