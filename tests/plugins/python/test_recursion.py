"""Tuned functions that call themselves. One that waited for its own search would time out, or never end."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tunefork
from support.scripted import Meter
from tunefork import Space

LEAVES = Space(leaf=[2, 4, 8])


@pytest.fixture(params=["cpu", "cpu:isolate=false"], ids=["in a worker", "in the caller"])
def provider(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["stored", "not stored"])
def settings(request, provider, store):
    return {"provider": provider, "store": request.param and store, "timeout": 20}


@pytest.fixture
def searches(tmp_path):
    """A reference runs once in each search, in whichever process makes it. This wraps one to count them."""
    path = tmp_path / "searches"
    path.touch()

    def counted(reference):
        def count(n):
            with path.open("a") as file:
                file.write(".")
            return reference(n)

        return count

    counted.total = lambda: len(path.read_text())
    return counted


def statuses(fn):
    return [[trial.status for trial in result.trials] for result in fn.results.values()]


def finished(*calls):
    """What calls give on threads of their own, so that a deadlock fails the test and does not hang it."""
    results = {}
    threads = [threading.Thread(target=lambda call=call: results.update({call: call()}), daemon=True) for call in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    return [results.get(call, "stuck") for call in calls]


def test_inner_calls_run_with_the_candidates_own_config(settings):
    @tunefork.autotune(LEAVES, key=["scale"], reference=lambda n: n, **settings)
    def count(n, scale=1, *, leaf):
        """One config is wrong, but only in the calls that it makes of itself."""
        return n + (leaf == 4) if n <= leaf else count(n // 2) + count(n - n // 2)

    assert count(32) == 32
    assert statuses(count) == [["ok", "wrong", "ok"]]


def test_each_other_key_is_searched_once_by_the_real_call(settings, searches):
    @tunefork.autotune(Space(swap=[0, 1]), key=["n"], reference=searches(lambda n: [0, 1, 1, 2, 3][n]), **settings)
    def fibonacci(n, swap):
        return n if n < 2 else fibonacci(n - 1 - swap) + fibonacci(n - 2 + swap)

    assert fibonacci(4) == 3
    assert (statuses(fibonacci), searches.total()) == ([["ok", "ok"]] * 5, 5)


def test_an_inner_call_keeps_to_the_configs_that_its_pruner_allows(provider):
    fits = {"early_config_prune": lambda configs, named: [each for each in configs if each["step"] <= named["n"]]}

    @tunefork.autotune(Space(step=[1, 3]), ["n"], fits, reference=lambda n: n, provider=provider)
    def count(n, step):
        return step + (count(n - step) if n > step else 0)

    assert count(4) == 4
    assert statuses(count)[0] == ["ok", "ok"]


def test_two_functions_may_call_each_other(settings):
    @tunefork.autotune(LEAVES, key=[], reference=lambda n: n, **settings)
    def ping(n, leaf):
        return n if n <= leaf else leaf + pong(n - leaf)

    @tunefork.autotune(Space(step=[1, 2]), key=[], reference=lambda n: n, **settings)
    def pong(n, step):
        return n if n <= step else step + ping(n - step)

    assert ping(40) == 40
    assert (statuses(ping), statuses(pong)) == ([["ok"] * 3], [["ok"] * 2])


def test_a_mutual_recursion_through_many_keys_starts_at_most_two_searches_for_each(searches):
    settings = {"key": ["n"], "store": False, "reference": searches(lambda n: n)}

    @tunefork.autotune(Space(way=[0, 1]), **settings)
    def ping(n, way):
        return n and 1 + pong(n - 1)

    @tunefork.autotune(Space(way=[0, 1]), **settings)
    def pong(n, way):
        return n and 1 + ping(n - 1)

    assert ping(4) == 4
    assert searches.total() <= 2 * 5


def test_an_implementation_may_call_its_chooser(settings):
    def by(step, error=0):
        return lambda n: n + error if n <= step else step + count(n - step)

    count = tunefork.choose({"a": by(1), "b": by(2, 1), "c": by(3)}, key=[], reference=lambda n: n, **settings)
    assert count(12) == 12
    assert statuses(count) == [["ok", "wrong", "ok"]]


def test_a_reference_that_calls_the_function_settles_no_key(settings):
    @tunefork.autotune(LEAVES, key=["n"], reference=lambda n: same(n) + same(n + 1) - n - 1, **settings)
    def same(n, leaf):
        return n

    assert (same(1), len(same.cache)) == (1, 1)
    assert (same(2), len(same.results)) == (2, 2)


def test_a_reference_may_reach_the_function_through_another_ones_worker(store):
    @tunefork.autotune(LEAVES, key=[], reference=lambda n: relay(n), timeout=20)
    def same(n, leaf):
        return n

    @tunefork.autotune(Space(way=[0, 1]), key=[], timeout=20)
    def relay(n, way):
        return same(n)

    assert same(3) == 3
    assert statuses(same) == [["ok"] * 3]


def test_a_candidate_may_recurse_on_other_threads(settings):
    @tunefork.autotune(LEAVES, key=[], reference=lambda n: n, **settings)
    def count(n, leaf):
        if n <= leaf:
            return n + (leaf == 4)
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(count, [n // 2, n - n // 2]))

    assert finished(lambda: count(16)) == [16]
    assert statuses(count) == [["ok", "wrong", "ok"]]


def test_two_searches_that_need_each_other_do_not_wait_for_each_other(settings, tmp_path):
    def meet(name):
        """A reference that returns only once both searches have begun, and so hold their locks."""

        def reference(n):
            (tmp_path / name).touch()
            while not ((tmp_path / "ping").exists() and (tmp_path / "pong").exists()):
                threading.Event().wait(0.01)
            return n

        return reference

    @tunefork.autotune(Space(step=[1, 2]), key=[], reference=meet("ping"), **settings)
    def ping(n, step):
        return n if n <= step else step + pong(n - step)

    @tunefork.autotune(Space(step=[1, 2]), key=[], reference=meet("pong"), **settings)
    def pong(n, step):
        return n if n <= step else step + ping(n - step)

    assert finished(lambda: ping(9), lambda: pong(9)) == [9, 9]
    assert (statuses(ping), statuses(pong)) == ([["ok"] * 2], [["ok"] * 2])


def test_a_thread_that_has_no_part_in_a_search_waits_for_its_winner():
    begun = threading.Event()

    def cost(x):
        begun.set()
        threading.Event().wait(0.05)
        return 1 / x

    fn = tunefork.autotune(Space(x=[1, 2, 4]), provider=Meter(cost))(lambda x: x)
    assert finished(lambda: fn(), lambda: begun.wait() and fn()) == [4, 4]


def test_tune_takes_a_recursive_tuned_function(provider):
    @tunefork.autotune(LEAVES, key=[])
    def count(n, leaf):
        return n + (leaf == 4) if n <= leaf else count(n // 2) + count(n - n // 2)

    result = tunefork.tune(count, (32,), reference=lambda n: n, provider=provider, timeout=20)
    assert ([trial.status for trial in result.trials], count.cache) == (["ok", "wrong", "ok"], {})
