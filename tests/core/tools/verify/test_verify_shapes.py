import math

import pytest

from tunefork._tools.verify.shapes import Room, list_cases, tile_sizes


def shapes(default, tiles, powers=None, seed=0):
    room = Room(default, dict.fromkeys(default, 1) if powers is None else powers)
    return [case.shape for case in list_cases(room, tiles, [None], seed)]


def test_the_default_comes_first_then_small_shapes_then_primes_past_two_tiles():
    first = [(each["M"], each["N"]) for each in shapes({"M": 256, "N": 256}, [16, 64])[:6]]
    assert first == [(256, 256), (1, 1), (7, 5), (7, 131), (131, 5), (131, 137)]


@pytest.mark.parametrize("size", [1, 2, 3, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129])
def test_sizes_vary_alone_and_together_around_each_tile(size):
    found = shapes({"M": 256, "N": 256}, [16, 64])
    for shape in ({"M": size, "N": 256}, {"M": 256, "N": size}, {"M": size, "N": size}):
        assert shape in found


def test_no_shape_is_far_larger_than_the_default():
    found = shapes({"M": 512, "N": 512, "K": 512}, [64, 4096, 1 << 30])
    assert max(math.prod(shape.values()) for shape in found) <= 2 * 512**3
    assert max(max(shape.values()) for shape in found) < 20_000
    assert any(shape["K"] == 4097 for shape in found)


def test_the_side_of_a_square_grows_less():
    assert max(shape["N"] for shape in shapes({"N": 1024}, [64, 4096], {"N": 2})) < 1500


def test_a_held_size_stays():
    assert {shape["D"] for shape in shapes({"S": 128, "D": 64}, [16], {"S": 1})} == {64}
    assert shapes({"S": 128}, [16], {}) == [{"S": 128}]
    assert shapes({}, [16]) == [{}]


def test_every_dtype_gets_an_early_turn_and_in_the_end_every_shape():
    cases = list_cases(Room({"N": 64}, {"N": 1}), [16], ["a", "b"], 0)
    assert cases[0].dtype == "a"
    assert "b" in [case.dtype for case in cases[:6]]
    assert len(cases) == len(set(cases)) == 2 * len({case.sizes for case in cases})


def test_only_whole_numbers_are_tiles():
    assert tile_sizes([True, 1, 0, -4, 2.0, "8", None, 32, (16, 64), 32]) == [16, 32, 64]
