import shutil
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from foxmw import StateError
from foxmw.middleware.keyset import HEADER, KEY_SIZE, KeySet
from tests.support.paths import FIXTURES

FIXTURE = FIXTURES / "keys-v1.bin"
A, B, C = (letter * KEY_SIZE for letter in (b"a", b"b", b"c"))


def test_it_agrees_with_a_set_while_it_grows():
    random, keys, model = Random(1), KeySet(), set()
    pool = [random.randbytes(KEY_SIZE) for _ in range(10_000)]
    for key in random.choices(pool, k=30_000):
        if random.random() < 0.2:
            keys.discard(key)
            model.discard(key)
        else:
            assert keys.add(key) is (key not in model)
            model.add(key)
    assert len(keys) == len(model) and {key for key in pool if key in keys} == model


def test_a_file_keeps_each_key_once(tmp_path):
    for added in ([A, B, A], [B, C]):
        with closing(KeySet(tmp_path / "keys")) as keys:
            for key in added:
                keys.add(key)
    assert (tmp_path / "keys").read_bytes() == HEADER + A + B + C


def test_unbuffered_keys_need_no_close(tmp_path):
    with closing(KeySet(tmp_path / "keys", buffered=False)) as keys:
        keys.add(A)
        assert (tmp_path / "keys").read_bytes() == HEADER + A


def test_version_1_is_read(tmp_path):
    with closing(KeySet(Path(shutil.copy(FIXTURE, tmp_path)))) as keys:
        assert (len(keys), A in keys, B in keys, C in keys) == (2, True, True, False)


def test_half_a_key_left_by_a_crash_is_dropped(tmp_path):
    (tmp_path / "keys").write_bytes(HEADER + A + B[:5])
    with closing(KeySet(tmp_path / "keys")) as keys:
        keys.add(C)
    assert (tmp_path / "keys").read_bytes() == HEADER + A + C


@pytest.mark.parametrize("content", [b"notes", HEADER.replace(b"v1", b"v2") + A])
def test_a_foreign_file_is_named_and_left_alone(tmp_path, content):
    (tmp_path / "keys").write_bytes(content)
    with pytest.raises(StateError, match="keys is damaged"):
        KeySet(tmp_path / "keys")
    assert (tmp_path / "keys").read_bytes() == content


def test_a_path_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(StateError, match=tmp_path.name):
        KeySet(tmp_path)
