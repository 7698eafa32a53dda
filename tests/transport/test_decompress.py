import asyncio
import gzip
import random
import zlib

import brotli
import pytest
from scrapy.exceptions import DecompressionError

from foxmw.transport.decompress import decompress, known_codings, zstd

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
def test_cut_or_corrupt_data_is_an_error(coding, compress):
    for data in (compress(TEXT)[:-20], b"\xff" * 50):
        with pytest.raises(DecompressionError):
            undo(data, coding)


@pytest.mark.parametrize(("coding", "compress"), [(b"gzip", gzip.compress), (b"zstd", zstd.compress)])
def test_frames_are_joined_and_padding_is_ignored(coding, compress):
    assert undo(compress(TEXT) + compress(b"end") + b"\0\0\n", coding) == TEXT + b"end"


def test_codings_are_undone_last_first_and_only_if_all_are_known():
    assert known_codings([b"GZIP, identity", b"br"]) == [b"br", b"gzip"]
    assert known_codings([b"utf-8, gzip"]) == []
    with pytest.raises(DecompressionError):
        known_codings([b"gzip"] * 4)
