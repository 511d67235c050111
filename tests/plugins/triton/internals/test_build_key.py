from concurrent.futures import ThreadPoolExecutor

import pytest

from support.processes import wait_until
from tunefork_triton.internals import build_key

TRITONS_OWN = build_key._HOME.triton_key


@pytest.fixture(autouse=True)
def not_adopted(monkeypatch):
    """An earlier test may have run a worker's code in this process."""
    monkeypatch.setattr(build_key._HOME, "triton_key", TRITONS_OWN)


def test_the_key_is_tritons_own_is_made_once_for_all_threads_and_leaves_tritons_module_as_it_was():
    home = build_key._HOME
    before = set(vars(home))
    home.triton_key.cache_clear()
    with ThreadPoolExecutor(3) as threads:
        keys = {key for key, _ in threads.map(build_key.BuildKey.get, [build_key.BuildKey()] * 3)}
    assert (home.triton_key.cache_info().misses, set(vars(home))) == (1, before)
    assert home.triton_key.cache_info().hits == 0
    assert keys == {home.triton_key.__wrapped__()}


def test_asking_whether_it_is_pending_starts_the_hash_on_another_thread():
    build_key._HOME.triton_key.cache_clear()
    key = build_key.BuildKey()
    key.is_pending()
    wait_until(lambda: build_key._HOME.triton_key.cache_info().currsize)
    assert (key.get()[0], key.is_pending()) == (build_key._HOME.triton_key(), False)
