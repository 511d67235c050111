import pytest
import torch

import tunefork
from support.command import tunefork as command

CONFIGS = [{"step": 1}, {"step": 2}]


def double(x, step):
    return x + x


@pytest.mark.parametrize("mode", ["frozen", "tune", "background", "record"])
def test_a_key_with_no_winner_raises_and_names_what_differs(mode):
    tunefork.autotune(CONFIGS)(double)(3)
    strict = tunefork.autotune(CONFIGS, mode=mode, on_miss="error")(double)
    assert strict(3) == 6
    for _ in range(2):
        with pytest.raises(tunefork.Miss, match="double has no winner for x=4"):
            strict(4)
    assert len(tunefork.stored()) == 1


def test_it_is_a_setting_and_an_empty_batch_is_no_miss(monkeypatch):
    monkeypatch.setenv("TUNEFORK_ON_MISS", "error")
    strict = tunefork.autotune(CONFIGS, key=[])(double)
    assert strict(torch.ones(0)).tolist() == []
    with pytest.raises(tunefork.Miss, match="no result for a kernel of that name"):
        strict(torch.ones(2))
    with pytest.raises(tunefork.Miss):
        torch.vmap(strict)(torch.ones(2, 2))
    with pytest.raises(tunefork.Miss):
        torch.vmap(tunefork.choose({"a": torch.neg, "b": torch.neg}, key=lambda x: x.sum().item()))(torch.ones(2, 2))
    monkeypatch.setenv("TUNEFORK_ON_MISS", "fail")
    with pytest.raises(tunefork.UsageError, match="TUNEFORK_ON_MISS must be guess or error"):
        tunefork.autotune(CONFIGS)


@pytest.mark.parametrize("name", ["tunigns", "pins.json"])
def test_a_named_store_that_is_missing_is_an_error_in_frozen_mode(tmp_path, name):
    with pytest.raises(tunefork.UsageError, match="does not exist"):
        tunefork.autotune(CONFIGS, mode="frozen", store=tmp_path / name)(double)(3)
    done = command("run", "--mode", "frozen", "--store", name, "--", "true", cwd=tmp_path)
    assert (done.returncode, f"{name} does not exist" in done.stderr) == (2, True)


def test_the_usual_store_need_not_exist(tmp_path, monkeypatch):
    monkeypatch.delenv("TUNEFORK_STORE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert tunefork.autotune(CONFIGS, mode="frozen")(double)(3) == 6
