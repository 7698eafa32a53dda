from hypothesis import given
from hypothesis import strategies as st

from foxmw.middleware.deltafetch.mark import LONGEST_FIELD, Mark

FIELD = st.binary(max_size=LONGEST_FIELD)


@given(st.builds(Mark, st.floats(0, 1e10), st.booleans(), FIELD, FIELD, FIELD, FIELD))
def test_a_mark_comes_back_as_it_was(mark):
    assert Mark.unpack(mark.pack()) == mark


def test_a_cut_mark_is_no_mark():
    data = Mark(1.0, True, b"target", b"digest", b"etag").pack()
    assert [Mark.unpack(data[:length]) for length in range(len(data))] == [None] * len(data)
