"""Generated sloppy replies: whatever the parser of Scrapy's default handler reads, foxmw's reads the same."""

import random
from types import SimpleNamespace

import pytest
from scrapy.core.downloader.handlers import http11
from twisted.internet.protocol import Protocol
from twisted.internet.testing import StringTransport
from twisted.python.failure import Failure
from twisted.web._newclient import HTTPClientParser, ResponseDone
from twisted.web.http import PotentialDataLoss

from tests.transport.test_messages import Gatherer

TheirParser = getattr(http11, "_LenientHTTPClientParser", HTTPClientParser)

VERSIONS = [b"HTTP/1.1", b"HTTP/1.0", b"http/1.1", b"HTTP/2.0", b"ICY/1.0", b"\xef\xbb\xbfHTTP/1.1", b"/1.1"]
VERSIONS += [b"\0\0junk>HTTP/1.1", b"\rHTTP/1.1", b"\tHTTP/01.0001", b"HTTP/+1.1_0", b"HTTP/1.\t1"]
CODES = [b"200", b"200", b"404", b"302", b"204", b"304", b"205", b"999", b"0", b"099", b"+200", b"2_00", b"-1"]
CODES += [b"0200", b"\t200\t", b"12345678901"]
REASONS = [b" OK", b"", b" ", b"  two  words ", b" Caf\xe9", b" a: b", b" \0\x7f", b" a\rb", b" 404"]
NAMES = [b"X-A", b"x-a", b"etag", b"Set-Cookie", b"Location", b"1", b"_~!", b"N" * 300, b"Connection", b"Upgrade"]
NAMES += [b"Keep-Alive", b"Content-Encoding", b"Trailer", b"TE"]
VALUES = [b"1", b"", b" \t", b"a:b", b"caf\xe9", b"a\0b", b"a\rb", b"\x0bc\x0c", b"close", b"timeout=x", b"v" * 9000]
STRAY_LINES = [b"just words", b"\rwords", b"\r", b"HTTP/1.1 200 OK", b"\0"]
EXTENSIONS = [b"", b"", b";", b";a", b"; a=b", b';a="b c"', b";;=", b";\t\xff", b"; ieof"]
TRAILERS = [b"X-A: 1", b"Content-Length: 5", b"Transfer-Encoding: chunked", b"no colon", b" folded", b"\0\xff: \x01"]


def sloppy_reply(rng):
    pick, body = rng.choice, rng.randbytes(rng.choice([0, 1, 5, 300]))

    def head(code, *framing):
        lines = list(framing)
        for _ in range(rng.randrange(5)):
            line = pick(NAMES) + pick([b":", b": ", b":\t "]) + pick(VALUES)
            folded = line + pick([b"\r\n ", b"\n\t"]) + pick(VALUES)
            lines.insert(rng.randint(0, len(lines)), pick([line, line, folded, pick(STRAY_LINES)]))
        status = pick(VERSIONS) + b" " + code + pick(REASONS)
        return b"".join(line + pick([b"\r\n", b"\r\n", b"\n"]) for line in [status, *lines, b""])

    length = pick([b"%d", b"%d", b"000%d", b"\t%d  ", b"\r\n %d"]) % len(body)
    sized = [b"content-LENGTH:" + pick([length, length + b"," + length])] * pick([1, 1, 2])
    framing = pick([[], sized, sized, None, None])
    if framing is None:
        framing = [b"Transfer-Encoding: " + pick([b"chunked", b"CHUNKED ", b"\r\n\tchunked"])]
        framing += pick([[], [], sized, [b"Content-Length: x"], [b"Transfer-Encoding: gzip"], framing])
        cut = rng.randint(0, len(body))
        chunks = [*filter(None, [body[:cut], body[cut:]]), b""]
        sizes = [pick([b"%x", b"%X", b"%030x"]) % len(chunk) + pick(EXTENSIONS) for chunk in chunks]
        lines = [line for pair in zip(sizes, chunks, strict=True) for line in pair][:-1]
        body = b"\r\n".join([*lines, *rng.sample(TRAILERS, rng.randrange(3)), b"", b""])
    interim = [head(pick([b"100", b"101", b"103", b"199"])) for _ in range(pick([0, 0, 0, 1, 3]))]
    reply = b"".join(interim) + head(pick(CODES), *framing) + body + pick([b"", b"", b"\r\n", b"more"])
    if rng.random() < 0.3:
        at = rng.randrange(len(reply))
        reply = reply[:at] + pick([b"", b" ", b"\r", b"\n", b"\t", b":", b"0"]) + reply[at + rng.randrange(2) :]
    return reply


def twisted_reads(reply, method):
    """The status, headers and body, or None if Twisted fails."""
    responses, pieces, ends, finished = [], [], [], []
    parser, consumer = (
        TheirParser(SimpleNamespace(method=method.encode(), absoluteURI=b""), finished.append),
        Protocol(),
    )
    consumer.dataReceived, consumer.connectionLost = pieces.append, ends.append
    parser.makeConnection(StringTransport())
    parser._responseDeferred.addCallbacks(responses.append, lambda failure: None)
    try:
        parser.dataReceived(reply)
    except Exception:
        return None
    parser.connectionLost(Failure(ConnectionError()))
    if not responses:
        return None
    [response] = responses
    response.deliverBody(consumer)
    if not ends[0].check(ResponseDone, PotentialDataLoss):
        return None
    return response.code, comparable(response.headers.getAllRawHeaders()), b"".join(pieces)


def foxmw_reads(reply, method, step):
    parser = Gatherer(method)
    if not any(parser.feed(reply[at : at + step]) for at in range(0, len(reply), step)):
        parser.feed_end()
    return parser.head.status, comparable(parser.head.fields.items()), parser.body


def comparable(headers):
    return {name: values for name, values in headers if name != b"Content-Length"}


@pytest.mark.parametrize("seed", range(3))
def test_what_twisted_reads_is_read_the_same(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(1000):
        reply, method = sloppy_reply(rng), rng.choice(["GET", "GET", "GET", "HEAD"])
        if theirs := twisted_reads(reply, method):
            compared += 1
            step = rng.choice([1 + len(reply) // 200, 7 + len(reply) // 50, len(reply)])
            assert foxmw_reads(reply, method, step) == theirs, reply
    assert compared > 400
