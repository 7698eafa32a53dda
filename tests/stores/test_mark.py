import struct

from hypothesis import given
from hypothesis import strategies as st

from foxmw.middleware.deltafetch.mark import LONGEST_FIELD, Mark

FIELD = st.binary(max_size=LONGEST_FIELD)
HEAD = struct.Struct("<d?BBB")


@given(st.builds(Mark, st.floats(0, 1e10), st.booleans(), *[FIELD] * 6, st.binary(max_size=2000)))
def test_a_mark_comes_back_as_it_was(mark):
    assert Mark.unpack(mark.pack()) == mark


def test_a_cut_mark_has_no_wrong_field():
    data = Mark(1.0, True, b"target", b"digest", b"etag").pack()
    assert {Mark.unpack(data[:length]) for length in range(len(data))} == {None, Mark(1.0, True)}


def test_format_1_is_read_whole():
    assert Mark.unpack(HEAD.pack(1.0, True, 1, 2, 3) + b"tddeeedate") == Mark(1.0, True, b"t", b"dd", b"eee", b"date")


def test_a_reader_of_format_1_sees_no_target_digest_or_etag():
    assert HEAD.unpack_from(Mark(1.0, True, b"target", b"digest", b"etag").pack()) == (1.0, True, 0, 0, 0)


def test_a_newer_format_is_no_mark():
    assert Mark.unpack(HEAD.pack(1.0, True, 0, 0, 0) + b"\x03" + bytes(20)) is None
