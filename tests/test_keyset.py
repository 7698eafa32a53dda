from random import Random

from foxmw.state.keyset import KEY_SIZE, KeySet


def test_it_agrees_with_a_set_while_it_grows():
    random, keys, model = Random(1), KeySet(), set()
    pool = [random.randbytes(KEY_SIZE) for _ in range(10_000)]
    for key in random.choices(pool, k=30_000):
        assert keys.add(key) is (key not in model)
        model.add(key)
    assert len(keys) == len(model) and {key for key in pool if key in keys} == model
