"""A wrapper passes on all that it does not override. A method that is added to a contract fails here until it does."""

import inspect
from unittest import mock

import attrs
import pytest

import tunefork
from tunefork import kit, testing


def methods_of(contract):
    return [name for name, _ in inspect.getmembers(contract, inspect.isfunction) if not name.startswith("_")]


def assert_forwarded(wrapper, inner, contract, name):
    signature = inspect.signature(getattr(contract, name))
    arguments = [object() for _ in list(signature.parameters)[1:]]
    returned = getattr(wrapper, name)(*arguments)
    getattr(inner, name).assert_called_once_with(*arguments)
    assert returned is (None if signature.return_annotation == "None" else getattr(inner, name).return_value)


# `run` measures the bench of the wrapper's own `open`.
@pytest.mark.parametrize("name", [name for name in methods_of(kit.BenchProvider) if name != "run"])
def test_every_method_of_a_provider_is_forwarded(name):
    inner = mock.Mock(spec=kit.BenchProvider)
    assert_forwarded(kit.WrappedProvider(inner), inner, kit.BenchProvider, name)


@pytest.mark.parametrize("name", methods_of(kit.Bench))
def test_every_method_of_a_bench_is_forwarded(name):
    inner = mock.Mock(spec=kit.Bench)
    assert_forwarded(kit.WrappedBench(inner), inner, kit.Bench, name)


def test_a_run_measures_the_bench_that_the_wrapper_opens():
    class Doubled(kit.WrappedBench):
        def sample(self, config, count):
            return [2 * sample for sample in super().sample(config, count)]

    @attrs.frozen
    class Doubling(kit.WrappedProvider):
        def open(self, problem, feed):
            return Doubled(super().open(problem, feed))

    provider = Doubling(testing.ScriptedProvider(lambda x: x))
    assert tunefork.tune(lambda x: None, space={"x": [3, 5]}, provider=provider, store=False).best.time_us == 6


def test_a_wrapped_provider_without_its_device_does_not_pass_for_the_cpu():
    class Absent(kit.BenchProvider):
        def find_device(self, place):
            return None

        def open(self, problem, feed):
            return mock.Mock(spec=kit.Bench)

    with pytest.raises(tunefork.UsageError, match="finds no device"):
        tunefork.tune(lambda x: None, space={"x": [1]}, provider=kit.WrappedProvider(Absent()), store=False)
