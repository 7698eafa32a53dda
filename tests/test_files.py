import stat

import pytest

from foxmw.errors import StateError
from foxmw.state.files import file_name, write_atomically


def test_a_file_is_replaced_whole_and_private(tmp_path):
    path = tmp_path / "new" / "state"
    write_atomically(path, b"a long first version")
    path.chmod(0o644)
    with path.open("rb") as reader:
        write_atomically(path, b"second")
        assert reader.read() == b"a long first version"
    assert path.read_bytes() == b"second" and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write_atomically(tmp_path / "link", b"data")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == b"data"


def test_a_failed_write_names_the_file_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(StateError, match="taken"):
        write_atomically(tmp_path / "taken", b"data")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_any_text_gets_a_file_name_of_its_own(tmp_path):
    texts = ["shop", "../shop", "a/b", "a%2Fb", "..", "", "nul\0", "é" * 300, "é" * 301]
    for text in texts:
        (tmp_path / file_name(text, ".json")).touch()
    assert len(list(tmp_path.iterdir())) == len(texts)
