"""Arrays of other libraries, through real workers."""

import array_api_strict
import pytest

import tunefork
from tunefork import Space, UsageError


@pytest.fixture(params=["array_api_strict", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return pytest.importorskip(request.param)


def statuses(result):
    return {trial.config["parts"]: trial.status for trial in result.trials}


def test_they_are_copied_with_their_aliases_and_what_is_written_and_returned_is_checked(xp):
    def op(x, out, head, parts):
        assert type(x) is type(xp.zeros(1))
        out[...] = x + int(parts == 3)
        return xp.sum(head) + int(parts == 4)

    def reference(x, out, head):
        out[...] = x
        return xp.sum(x[:2, ::2])

    x, out = xp.reshape(xp.arange(24.0), (4, 6)), xp.zeros((4, 6))
    result = tunefork.tune(op, (x, out, out[:2, ::2]), space=Space(parts=[1, 2, 3, 4]), reference=reference)
    assert statuses(result) == {1: "ok", 2: "ok", 3: "wrong", 4: "wrong"}
    assert not xp.any(out != 0)


def test_a_function_of_them_tunes_itself_and_constant_ones_are_redrawn(xp):
    @tunefork.autotune(Space(parts=[1, 2, 3]), provider=None if xp.__name__ == "cupy" else "cpu:isolate=false")
    def doubled(x, parts):
        return x * (2 if parts < 3 else 5)

    assert not xp.any(doubled(xp.zeros(8)) != 0)
    (result,) = doubled.results.values()
    assert statuses(result) == {1: "ok", 2: "ok", 3: "wrong"}


def test_a_reversed_one_is_refused():
    x = array_api_strict.flip(array_api_strict.arange(4.0))
    with pytest.raises(UsageError, match="the argument x cannot be copied: it is read-only, reversed"):
        tunefork.tune(lambda x, parts: x, (x,), space=Space(parts=[1, 2]))
