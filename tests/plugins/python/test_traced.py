"""Calls that are traced, or whose tensors hold no data. Each function's result shows the config that it got."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import tunefork
from support.scripted import Meter
from tunefork import Space, UsageError

GUESS, WINNER = 1, 4
BATCH = ({0: torch.export.Dim("batch")},)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")


class Model(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, data):
        return self.fn(data)


def autotuned(cost=lambda x: 1 / x, **settings):
    meter = Meter(cost)
    return tunefork.autotune(Space(x=[1, 2, 4]), provider=meter, **settings)(lambda data, x: data * x), meter.measured


def chosen(**settings):
    meter = Meter(lambda implementation: 1 / int(implementation))
    implementations = {"1": lambda data: data * 1, "4": lambda data: data * 4}
    return tunefork.choose(implementations, provider=meter, **settings), meter.measured


def exported(fn, data, **how):
    return torch.export.export(Model(fn), (data,), **how).module()


def on_fakes(fn, data, *, convert=True):
    """The factor is read from the multiplication, as the result has no data."""
    factors = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            factors.extend(args[1:] if func.__name__ == "mul" else ())
            return func(*args, **(kwargs or {}))

    with FakeTensorMode(allow_non_fake_inputs=True) as mode, Watch():
        fn(mode.from_tensor(data) if convert else data)
    return data * factors[-1]


WAYS = {
    "fake": on_fakes,
    "real under the fake mode": lambda fn, data: on_fakes(fn, data, convert=False),
    "export": lambda fn, data: exported(fn, data)(data),
    "dynamic export": lambda fn, data: exported(fn, data, dynamic_shapes=BATCH)(data[:3]),
    "strict export": lambda fn, data: exported(fn, data, strict=True)(data),
    "strict dynamic export": lambda fn, data: exported(fn, data, strict=True, dynamic_shapes=BATCH)(data[:3]),
    "make_fx": lambda fn, data: make_fx(Model(fn))(data)(data),
    "symbolic make_fx": lambda fn, data: make_fx(Model(fn), tracing_mode="symbolic")(data)(data),
    "pre-dispatch make_fx": lambda fn, data: make_fx(Model(fn), pre_dispatch=True)(data)(data),
    "jit": lambda fn, data: torch.jit.trace(Model(fn), data, check_trace=False)(data),
    "vmap": lambda fn, data: torch.vmap(fn)(data.expand(2, *data.shape)),
    "grad": lambda fn, data: torch.func.grad(lambda data: fn(data).sum())(data),
    "functionalize": lambda fn, data: torch.func.functionalize(fn)(data),
}


@pytest.fixture(autouse=True)
def nothing_is_compiled_yet():
    torch._dynamo.reset()


@pytest.fixture
def data():
    return torch.ones(6, 8)


def factor(result):
    return result.unique().item()


@pytest.mark.parametrize("make", [autotuned, chosen])
@pytest.mark.parametrize("way", WAYS)
def test_such_a_call_gets_a_guess_and_leaves_the_tuning_to_a_real_one(way, make, data, store, caplog):
    fn, measured = make()
    assert factor(WAYS[way](fn, data)) == GUESS
    assert (measured, fn.results, [*store.rglob("*.json*")]) == ([], {}, [])
    assert factor(fn(data)) == WINNER
    restarted, measured = make()
    assert (factor(WAYS[way](restarted, data)), measured) == (WINNER, [])
    assert [record.message for record in caplog.records if record.name == "tunefork"] == []


@pytest.mark.parametrize("way", WAYS)
def test_it_gets_the_winner_of_this_process_when_there_is_no_store(way, data):
    fn, _ = autotuned(store=False)
    WAYS[way](fn, data)
    fn(data)
    assert factor(WAYS[way](fn, data)) == WINNER


def test_a_call_with_no_tensor_is_not_tuned_under_the_fake_mode():
    fn, measured = autotuned()
    with FakeTensorMode():
        assert (fn(1), measured) == (GUESS, [])
    assert fn(1) == WINNER


@pytest.mark.parametrize("hold", [lambda t: t, lambda t: {"deep": [t]}, lambda t: torch.nn.ParameterList([t])])
@pytest.mark.parametrize("empty", [lambda t: t.to("meta"), lambda t: FakeTensorMode().from_tensor(t)])
def test_a_tensor_with_no_data_is_found_wherever_the_arguments_hold_it(empty, hold, data):
    fn = tunefork.autotune(Space(x=[1, 4]), key=[], provider=Meter(lambda x: 1 / x))(lambda held, x: x)
    assert [fn(hold(empty(data))), fn(hold(data))] == [GUESS, WINNER]


def test_a_symbolic_trace_of_torch_fx_gets_a_guess(data):
    fn, _ = autotuned()
    assert [factor(torch.fx.symbolic_trace(Model(fn))(data)), factor(fn(data))] == [GUESS, WINNER]


@pytest.mark.parametrize("strict", [False, True])
def test_each_call_in_an_export_gets_its_own_winner_and_a_key_function_fixes_no_size(strict, data):
    fn, _ = chosen(key=lambda data: int(data.shape[0]).bit_length())
    other, _ = autotuned(lambda x: abs(x - 2) + 1, key=["data"])
    fn(data), other(data)
    assert factor(exported(lambda data: other(fn(data)), data, strict=strict, dynamic_shapes=BATCH)(data[:3])) == 8


@pytest.mark.parametrize("strict", [False, True])
def test_a_tuned_method_is_exported_with_its_winner_whatever_the_configs_hold(strict, data):
    class Gain:
        def __init__(self, value):
            self.value = value

    class Layer(torch.nn.Linear):
        @tunefork.autotune(Space(x=[Gain(GUESS), Gain(WINNER)]), provider=Meter(lambda x: 1 / x.value), store=False)
        def scale(self, pair, *, size, x):
            return pair[0] * x.value

        def forward(self, data):
            return self.scale([data, data], size=data.shape[0])

    layer = Layer(2, 2)
    layer(data)
    model = torch.export.export(layer, (data,), dynamic_shapes=BATCH, strict=strict).module()
    assert factor(model(data[:3])) == WINNER


@pytest.mark.parametrize("strict", [False, True])
def test_a_key_that_reads_the_data_does_not_stop_an_export(strict, data):
    fn, _ = chosen(key=lambda data: int(data.max()))
    assert factor(exported(fn, data, strict=strict)(data)) == GUESS
    fn(FakeTensorMode().from_tensor(data))
    assert factor(fn(data)) == WINNER


def test_a_dynamic_export_holds_only_for_the_sizes_that_the_pruner_allows_its_config(data):
    fits = {"early_config_prune": lambda configs, named: [c for c in configs if c["x"] <= named["data"].shape[0]]}
    fn, _ = autotuned(prune_configs_by=fits)
    fn(data)
    model = exported(fn, data, dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert factor(model(data[:5])) == WINNER
    with pytest.raises((AssertionError, RuntimeError), match=r">= 4|4 <="):
        model(data[:3])


@pytest.mark.parametrize("strict", [False, True])
def test_derived_arguments_hold_for_every_size_that_an_export_takes(strict):
    @tunefork.autotune(Space(BM=[16], BN=[16], BK=[32]), key=[], mode="frozen")
    def tiled(data, K, BM, BN, BK, EVEN_K):
        return data * (2 if EVEN_K else 3)

    shapes = ({0: torch.export.Dim.AUTO},)
    model = exported(lambda data: tiled(data, data.shape[0]), torch.ones(64), strict=strict, dynamic_shapes=shapes)
    assert factor(model(torch.ones(96))) == 2
    with pytest.raises((AssertionError, RuntimeError)):
        model(torch.ones(65))


def test_a_traced_call_zeroes_nothing(data):
    fn, _ = autotuned(reset_to_zero=["data"])
    assert factor(WAYS["make_fx"](fn, data)) == GUESS


def test_with_a_reference_a_transformed_call_needs_a_real_one_of_its_sizes_first():
    @tunefork.autotune(tunefork.Space(times=[3, 2]), key=[], reference=lambda data: 2 * data)
    def double(data, times):
        return times * data

    rows = torch.randn(3, 5)
    with pytest.raises(tunefork.UsageError, match="first call it once outside"):
        torch.vmap(double)(rows)
    double(rows[0])
    assert torch.equal(torch.vmap(double)(rows), 2 * rows)
    with pytest.raises(tunefork.UsageError, match="at these sizes"):
        torch.vmap(double)(torch.randn(3, 6))


@pytest.mark.parametrize("make", [autotuned, chosen])
def test_torch_compile_still_tunes_a_new_key_and_needs_no_graph_break_for_a_known_one(make, data):
    fn, _ = make()
    assert factor(torch.compile(Model(fn), backend="eager")(data)) == WINNER
    torch._dynamo.reset()
    assert factor(torch.compile(Model(fn), backend="eager", fullgraph=True)(data)) == WINNER


def test_real_tensors_inside_an_autograd_function_are_tuned_under_a_transform(data):
    fn, _ = autotuned()

    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda data: fn(data))
        setup_context = staticmethod(lambda context, inputs, output: None)

    assert factor(torch.func.vjp(Scale.apply, data)[0]) == WINNER


@pytest.mark.parametrize("way", ["fake", "real under the fake mode", "dynamic export", "make_fx", "jit", "vmap"])
def test_tune_refuses_such_a_call(way, data):
    with pytest.raises(UsageError, match=r"cannot be tuned, as .*: tune on real tensors"):
        WAYS[way](lambda data: tunefork.tune(lambda data, x: data, (data,), space=Space(x=[1, 2])), data)


def test_tune_refuses_meta_tensors(data):
    with pytest.raises(UsageError, match="its tensors hold no data"):
        tunefork.tune(lambda data, x: data, kwargs={"data": data.to("meta")}, space=Space(x=[1, 2]))
