"""What is known of one timing worker is never taken to hold for the next."""

from tunefork import Config
from tunefork_kit.isolated.worker_state import WorkerState


def test_memory_is_dirty_until_it_is_marked_clean_even_before_any_worker():
    state = WorkerState(lambda: 0)
    assert not state.is_clean()
    state.mark_clean()
    assert state.is_clean()
    state.mark_dirty()
    assert not state.is_clean()


def test_all_of_it_lapses_with_the_worker():
    generation, config = 1, Config(x=1)
    state = WorkerState(lambda: generation)
    state.mark_clean()
    state.mark_loaded(config)
    state.mark_warm(config)
    assert [state.is_clean(), state.is_loaded(config), state.is_warm(config)] == [True] * 3
    generation += 1
    assert [state.is_clean(), state.is_loaded(config), state.is_warm(config)] == [False] * 3
