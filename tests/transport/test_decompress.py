import asyncio
import gzip
import random
import zlib

import brotli
import pytest

from foxmw.compat import DecompressionError
from foxmw.transport.decompress import decompress, split_codings, zstd

CODINGS = pytest.mark.parametrize(
    ("coding", "compress"),
    [
        (b"gzip", gzip.compress),
        (b"deflate", zlib.compress),
        (b"deflate", lambda data: zlib.compress(data, wbits=-15)),
        (b"br", lambda data: brotli.compress(data, quality=1)),
        (b"zstd", zstd.compress),
    ],
)
TEXT = random.Random(1).randbytes(400_000).hex().encode()


def undo(data, coding, max_size=0):
    return asyncio.run(decompress(data, coding, max_size))


@CODINGS
@pytest.mark.parametrize("body", [b"", b"hello", TEXT, bytes(2_000_000)], ids=len)
def test_a_body_of_exactly_the_limit_comes_back_whole(coding, compress, body):
    assert undo(compress(body), coding, len(body)) == undo(compress(body), coding) == body


@CODINGS
def test_decoding_stops_near_the_limit(coding, compress):
    assert 1000 < len(undo(compress(bytes(20_000_000)), coding, 1000)) < 100_000


@CODINGS
def test_data_that_gives_nothing_is_an_error(coding, compress):
    for data in (compress(TEXT)[:2], b"\xff" * 50):
        with pytest.raises(DecompressionError):
            undo(data, coding)


@pytest.mark.parametrize(("coding", "compress"), [(b"gzip", gzip.compress), (b"zstd", zstd.compress)])
def test_frames_are_joined_and_padding_is_ignored(coding, compress):
    assert undo(compress(TEXT) + compress(b"end") + b"\0\0\n", coding) == TEXT + b"end"


@CODINGS
def test_cut_data_gives_what_it_holds_as_in_a_crawl(coding, compress):
    part = undo(compress(TEXT)[:-20], coding)
    assert len(part) > len(TEXT) / 2 and TEXT.startswith(part)


def test_a_wrong_gzip_checksum_is_passed_over_within_the_limit():
    data = gzip.compress(b"hello")[:-8] + bytes(8)
    assert (undo(data, b"gzip"), undo(data, b"gzip", 2)) == (b"hello", b"hel")


def test_codings_are_undone_last_first_until_one_is_unknown():
    assert split_codings([b"GZIP, identity", b"br"]) == ([b"br", b"gzip"], [])
    assert split_codings([b"br, utf-8, gzip"]) == ([b"gzip"], [b"br", b"utf-8"])
    with pytest.raises(DecompressionError):
        split_codings([b"gzip"] * 4)
