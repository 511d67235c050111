import json
import math
import subprocess
import sys
import threading

import pytest
import tunefork_inductor
from tunefork_inductor import _advisor

import tunefork


def records(store):
    return sorted(path for path in store.rglob("*.json") if '"trials"' in path.read_text())


def test_a_new_shape_gets_a_shortlist_beside_aten_and_disable_restores_the_rest(lowering, warned):
    stock = lowering.mm()
    tunefork_inductor.enable()
    assert len(lowering.mm()) == 3 < len(stock)
    assert lowering.aten == ["mm"]
    assert all(rows * columns >= 128 * 128 for rows, columns, *_ in lowering.offered)
    tunefork_inductor.disable()
    assert lowering.mm() == stock
    assert not warned()


def test_timings_are_stored_and_a_known_shape_offers_only_its_winner(lowering):
    tunefork_inductor.enable()
    lowering.time_ms = lambda config: math.prod(config) / 1e7
    winner = min(lowering.mm(), key=math.prod)
    shown = subprocess.run([sys.executable, "-m", "tunefork", "show"], capture_output=True, text=True, check=True)
    for part in ("inductor_mm", "M=4096,N=4096,K=2048", "Scripted H100", f"{math.prod(winner) / 1e4:.1f} us"):
        assert part in shown.stdout
    assert lowering.mm() == [winner]
    assert lowering.aten == ["mm"]
    assert len(lowering.mm(transposed=True)) == len(lowering.mm(dtype="float16")) == 3


def test_a_nearby_shape_starts_from_a_winner_that_no_heuristic_would_pick(lowering):
    odd = (64, 64, 32, 4, 2)
    lowering.time_ms = lambda config: 1 if config == odd else 2
    tunefork_inductor.enable(candidates=100)
    assert odd in lowering.mm()
    tunefork_inductor.enable()
    assert lowering.mm(m=6144)[0] == odd
    assert odd not in lowering.mm(m=1 << 16, n=1 << 14)


def test_a_config_that_failed_nearby_is_passed_over(lowering, store):
    tunefork_inductor.enable(store=False)
    failing, *_ = set(lowering.mm(m=8192)) & set(lowering.mm())
    tunefork_inductor.enable()
    lowering.time_ms = lambda config: math.inf if config == failing else 1
    assert failing in lowering.mm()
    assert "launch_error" in records(store)[0].read_text()
    assert failing not in lowering.mm(m=8192)


class Wishful(tunefork.Heuristic):
    def suggest(self, problem):
        names = ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages")
        for values in [(256, 256, 64, 2, 3), (16, 16, 16, 8, 2), (32, 256, 256, 4, 1), (32, 256, 64, 4, 1)]:
            yield dict(zip(names, values, strict=True))


@pytest.mark.parametrize("sizes", [(4096, 4096, 96), (24, 4096, 100)])
def test_only_what_inductors_exhaustive_search_would_make_is_offered(lowering, monkeypatch, sizes):
    from torch._inductor.choices import InductorChoices
    from torch._inductor.virtualized import V

    valid = []

    class Listing(InductorChoices):
        def _finalize_template_configs(self, *args):
            choices = super()._finalize_template_configs(*args)
            valid.extend(choice.params.to_kwargs() for choice in choices)
            return choices[:1]

    stock = lowering.mm(*sizes)
    with V.set_choices_handler(Listing()):
        lowering.mm(*sizes, options={"max_autotune_gemm_search_space": "EXHAUSTIVE"})
    tunefork_inductor.enable(heuristics=[Wishful()], candidates=100, store=False)
    assert set(lowering.mm(*sizes)) - set(stock) == {(32, 256, 64, 4, 1)}
    assert [each for each in lowering.settings if each not in valid] == []


@pytest.mark.parametrize(
    ("op", "sizes", "dtype"),
    [
        ("addmm", [(1024,), (2048, 512), (512, 1024)], "bfloat16"),
        ("bmm", [(8, 512, 64), (8, 64, 512)], "float32"),
        ("baddbmm", [(8, 512, 512), (8, 512, 64), (8, 64, 512)], "float16"),
        ("_int_mm", [(512, 512), (512, 512)], "int8"),
    ],
)
def test_other_products_are_narrowed_and_stored_too(lowering, warned, op, sizes, dtype):
    tunefork_inductor.enable()
    assert len(lowering(op, *sizes, dtype=dtype)) == 3
    assert lowering.aten
    assert len(lowering(op, *sizes, dtype=dtype)) == 1
    assert not warned()


def test_layers_that_share_a_shape_share_candidates_and_one_record(lowering, store):
    tunefork_inductor.enable()
    with lowering.graph() as graph:
        lowering.lower(graph, "mm", (512, 256), (256, 512)).choice_timings()
        first, written = lowering.offered, records(store)[0].read_text()
        lowering.lower(graph, "mm", (512, 256), (256, 512)).choice_timings()
    assert lowering.offered == first
    assert [path.read_text() for path in records(store)] == [written]


def test_a_dynamic_size_gains_no_guard(lowering, store, warned):
    from torch._dynamo.source import ConstantSource

    def guards():
        with lowering.graph() as graph:
            rows = graph.sizevars.shape_env.create_symbol(700, ConstantSource("rows"))
            lowering.lower(graph, "mm", (rows, 256), (256, 512), dtype="float32").choice_timings()
            return {str(guard.expr) for guard in graph.sizevars.shape_env.guards}

    stock = guards()
    tunefork_inductor.enable()
    assert guards() <= stock
    assert {"M": 700, "dynamic": True}.items() <= json.loads(records(store)[0].read_text())["key"]["call"].items()
    assert not warned()


@pytest.mark.parametrize("mode", ["frozen", "record"])
def test_without_tuning_there_is_one_candidate_and_nothing_is_written(lowering, store, monkeypatch, mode, warned):
    tunefork_inductor.enable()
    lowering.time_ms = lambda config: math.prod(config)
    winner = min(lowering.mm(), key=math.prod)
    before = sorted(store.rglob("*"))
    monkeypatch.setenv("TUNEFORK_MODE", mode)
    assert lowering.mm() == lowering.mm(m=8192) == [winner]
    assert [rows for rows, *_ in lowering.mm(m=16)] == [16]
    assert sorted(store.rglob("*")) == before
    assert not warned()


def test_off_and_other_kinds_of_compile_are_left_alone(lowering, store, monkeypatch):
    stock = lowering.mm(64, 64, 64)
    tunefork_inductor.enable()
    assert lowering.mm(64, 64, 64, options={"deterministic": True}) == stock
    assert lowering.mm(64, 64, 64, options={"max_autotune": False}) == []
    monkeypatch.setenv("TUNEFORK_MODE", "off")
    assert lowering.mm(64, 64, 64) == stock
    assert list(store.iterdir()) == []


def test_an_exhaustive_search_stays_exhaustive_once(lowering):
    options = {"max_autotune_gemm_search_space": "EXHAUSTIVE"}
    stock = lowering.mm(16, 16, 32, options=options)
    tunefork_inductor.enable()
    assert lowering.mm(16, 16, 32, options=options) == stock
    assert len(lowering.mm(16, 16, 32, options=options)) == 1 < len(stock)


def test_without_aten_a_compile_survives_the_failure_of_the_shortlist(lowering):
    tunefork_inductor.enable()
    lowering.time_ms = lambda config: 1 if config[0] < 64 else math.inf
    assert lowering.mm(options={"max_autotune_gemm_backends": "TRITON"})[-1] == (32, 32, 16, 2, 1)


def test_when_only_aten_works_nothing_is_stored(lowering, store, warned):
    tunefork_inductor.enable()
    lowering.time_ms = lambda config: math.inf
    assert len(lowering.mm()) == 3
    assert (records(store), warned()) == ([], [])


def test_a_backward_pass_on_another_thread_is_reached(lowering):
    tunefork_inductor.enable()
    thread = threading.Thread(target=lowering.mm)
    thread.start()
    thread.join()
    assert len(lowering.offered) == 3


def test_a_fault_warns_once_and_leaves_inductors_choices(lowering, monkeypatch, warned):
    stock = lowering.mm(64, 64, 64)
    tunefork_inductor.enable()
    monkeypatch.setattr(_advisor.Advisor, "offer", lambda self, gemm: {}[gemm.key["K"]])
    assert lowering.mm(64, 64, 64) == stock
    lowering.mm(64, 64, 128)
    assert warned() == ["tunefork-inductor: Inductor keeps its own GEMM candidates: KeyError: 64"]


def test_a_store_that_is_damaged_or_cannot_be_written_breaks_no_compile(lowering, store, tmp_path):
    tunefork_inductor.enable()
    lowering.mm()
    records(store)[0].write_text("{")
    assert len(lowering.mm()) == 3
    (tmp_path / "file").touch()
    tunefork_inductor.enable(store=tmp_path / "file" / "store")
    assert len(lowering.mm()) == 3


def test_inductors_graph_cache_tells_stock_tuned_and_guessed_apart(lowering):
    import torch
    from torch._inductor import codecache, config

    def key(**options):
        with config.patch(options):
            return codecache.compiled_fx_graph_hash(torch.fx.symbolic_trace(lambda x: x), [], {}, [])[0]

    plain, stock = key(), key(max_autotune=True)
    tunefork_inductor.enable()
    tuned = key(max_autotune=True)
    assert (key(), key(max_autotune=True)) == (plain, tuned)
    tunefork_inductor.enable(mode="frozen")
    assert len({stock, tuned, key(max_autotune=True)}) == 3


def test_shapes_in_one_bucket_share_a_winner_where_inductor_accepts_it(lowering, warned):
    tunefork_inductor.enable(bucket="pow2")
    assert len(lowering.mm(m=3000)) == 3
    assert len(lowering.mm(m=4000)) == 1
    assert not warned()


@pytest.mark.parametrize("limit", [{"max_trials": 1}, {"budget": "0.001ms"}])
def test_the_budget_of_tunefork_run_does_not_cut_what_inductor_has_timed(lowering, monkeypatch, limit):
    monkeypatch.setenv("TUNEFORK_RUN", json.dumps({"settings": limit}))
    tunefork_inductor.enable(store=False)
    fastest = lowering.mm()[-1]
    tunefork_inductor.enable()
    lowering.time_ms = lambda config: 1 if config == fastest else 5
    assert len(lowering.mm()) == 3
    assert lowering.mm() == [fastest]
