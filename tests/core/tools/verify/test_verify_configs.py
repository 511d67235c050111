from tunefork import Space, pow2
from tunefork._spelling import parse_pairs
from tunefork._tools.verify.commands import _text
from tunefork._tools.verify.configs import named_configs, pick_configs

VAST = Space(**{name: pow2(1, 512) for name in "ABCDEFGH"}).where(lambda A, B, C: A < 512 or B == C == 1)


def test_a_small_space_is_taken_whole():
    space = Space(A=range(30), B=range(30)).where(lambda A, B: A == B)
    configs, sampled = pick_configs(space, 30, 0)
    assert set(configs) == set(space)
    assert not sampled


def test_a_sample_has_every_value_however_rare_and_however_low_the_limit():
    configs, sampled = pick_configs(VAST, 4, 0)
    assert sampled
    assert all(config in VAST for config in configs)
    assert all({config[name] for config in configs} == set(values) for name, values in VAST.tunables.items())


def test_the_seed_decides_the_sample():
    assert pick_configs(VAST, 64, 1) == pick_configs(VAST, 64, 1) != pick_configs(VAST, 64, 2)


def test_a_long_range_is_covered_from_end_to_end():
    configs, _ = pick_configs(Space(A=range(10**12)), 8, 0)
    assert {0, 10**12 - 1} <= {config["A"] for config in configs}
    assert len(configs) < 300


def test_one_config_of_a_vast_space_is_found_by_its_text():
    assert named_configs(VAST, dict.fromkeys("ABCDEFGH", "4"), 9) == [dict.fromkeys("ABCDEFGH", 4)]
    assert named_configs(VAST, dict.fromkeys("ABCDEFGH", "512"), 9) == []


def test_every_kind_of_value_is_found_again_from_its_text():
    space = Space(A=[(1, 2), "a b", "x,'y'", "", "07", None, True, 0.5, abs, float])
    for config in space:
        assert named_configs(space, parse_pairs(_text(config)), 9) == [config]
