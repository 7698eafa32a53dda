import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.exceptions import DownloadFailedError, ResponseDataLossError

from foxmw.transport import messages
from foxmw.transport.messages import ResponseParser
from tests.support.wire import ok
from tests.transport.replies import CHUNKED, CHUNKS, HELLO, HELLO_BEYOND_SCRAPY, START

REPLIES = {**HELLO, **HELLO_BEYOND_SCRAPY}


class Gatherer(ResponseParser):
    body = b""

    def on_body(self, data):
        self.body += data


def read(reply, step=None, method="GET"):
    parser, step = Gatherer(method), step or len(reply)
    parser.complete = any(parser.feed(reply[at : at + step]) for at in range(0, len(reply), step))
    return parser


@pytest.mark.parametrize("path", REPLIES)
def test_a_reply_reads_the_same_however_it_is_cut(path):
    whole = read(REPLIES[path])
    for step in (1, 2, 3, 7, 50) if len(REPLIES[path]) < 1000 else (999,):
        cut = read(REPLIES[path], step)
        assert (cut.complete, cut.body, cut.head.fields) == (True, b"hello", whole.head.fields)


def test_header_bytes_are_kept_and_odd_names_are_trimmed():
    assert read(REPLIES["/latin-1"]).head.fields[b"X-A"] == [b"caf\xe9 \xff"]
    fields = read(REPLIES["/spaced-name"]).head.fields
    assert (fields[b"X Odd Name"], fields[b"X-A"]) == ([b"1"], [b"2"])


def test_the_answer_to_head_has_no_body_and_keeps_its_length():
    parser = read(START + b"Content-Length: 500\r\n\r\n", method="HEAD")
    assert parser.complete and parser.keep_for and parser.head.fields[b"Content-Length"] == [b"500"]


@pytest.mark.parametrize(
    ("reply", "reusable"),
    [
        (ok(), True),
        (CHUNKED + CHUNKS, True),
        (ok(b"", b"Connection: Close"), False),
        (ok().replace(b"1.1", b"1.0"), False),
        (ok(b"", b"Connection: Keep-Alive").replace(b"1.1", b"1.0"), True),
        (ok(b"", b"Keep-Alive: timeout=0"), False),
        (ok() + b"x", False),
        (CHUNKED + CHUNKS + ok(), False),
        (b"HTTP/1.1 204 No Content\r\nContent-Length: 5\r\n\r\n", False),
        (REPLIES["/chunked-and-length"], False),
    ],
)
def test_only_a_clean_end_leaves_the_connection_reusable(reply, reusable):
    parser = read(reply)
    assert parser.complete and bool(parser.keep_for) == reusable


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (START, b"X-A: 1\r\n"),
        (START + b"X-A: ", b"a"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (b"", b"\r\n"),
        (CHUNKED + b"0\r\n", b"X-Trailer: 1\r\n"),
    ],
)
def test_headers_are_bounded_wherever_they_are(start, piece, monkeypatch):
    monkeypatch.setattr(messages, "MAX_HEAD", 50_000)
    with pytest.raises(DownloadFailedError, match="bytes of headers"):
        read(start + piece * (100_000 // len(piece)), step=4096)


@pytest.mark.parametrize("chunks", [b"5;" + b"a" * 20_000, b"2\r\nhello", b"-5\r\n", b"\r\n\r\n"], ids=len)
def test_a_malformed_chunk_fails_at_once(chunks):
    with pytest.raises(ResponseDataLossError):
        read(CHUNKED + chunks)


@settings(max_examples=500)
@given(st.sampled_from(list(REPLIES.values())), st.integers(0, 99), st.integers(0, 4), st.binary(max_size=4))
def test_a_damaged_reply_gives_a_response_or_a_typed_error(reply, at, dropped, added):
    parser = Gatherer("GET")
    with contextlib.suppress(DownloadFailedError, ResponseDataLossError):
        if not parser.feed(reply[:at] + added + reply[at + dropped :]):
            parser.feed_end()
        assert parser.head.length in (None, len(parser.body))
