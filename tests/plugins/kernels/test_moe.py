import json
import shlex
import sys

import attrs
import pytest
import torch
from click.testing import CliRunner

import tunefork
from support.card.compiling import compiler
from support.command import tunefork as command
from support.pages import examples
from support.problems import H100
from tunefork import KernelSource, UsageError
from tunefork.cli._check import check
from tunefork_kernels import moe_installed, moe_routing

SMALL = "M=9,E=4,N=24,K=16"

LIBRARY = """
import contextlib, dataclasses, torch
__version__ = "1"
_config = None

@contextlib.contextmanager
def override_config(config):
    global _config
    _config = config
    yield
    _config = None

def elsewhere(config):
    return contextlib.nullcontext()

def _layer(x, w1, w2, weights, ids, config):
    broken = config is not None and dict(config)["BLOCK_SIZE_K"] == 256
    gate, value = torch.einsum("mk,mtnk->mtn", x, w1[ids.long()]).chunk(2, -1)
    outputs = torch.einsum("mtn,mtkn->mtk", torch.nn.functional.silu(gate) * value, w2[ids.long()])
    return (outputs * weights[..., None]).sum(1) * (1 + broken)

def like_vllm(hidden_states, w1, w2, topk_weights, topk_ids, inplace=True):
    output = _layer(hidden_states, w1, w2, topk_weights, topk_ids, _config)
    return hidden_states.copy_(output) if inplace else output

def like_early_vllm(hidden_states, w1, w2, topk_weights, topk_ids, override_config=None):
    return _layer(hidden_states, w1, w2, topk_weights, topk_ids, override_config)

@dataclasses.dataclass
class MoeRunnerConfig:
    inplace: bool = True

def like_sglang(hidden_states, w1, w2, topk_output, moe_runner_config):
    weights, ids, _ = topk_output
    return like_vllm(hidden_states, w1, w2, weights, ids, moe_runner_config.inplace)
"""

# As SGLang's, its kernel and its choice of config work only within the context of a server.
IN_A_SERVER = {
    "server_args": "ServerArgs = dict",
    "runtime_context": """
import contextlib, types
class Context:
    def __init__(self, settings=None, role=None):
        self.settings = settings
        self.parallel = types.SimpleNamespace(override_permanently=vars(self).update)
    def is_config_namespace_published(self, name):
        return self.settings is not None
_stack, create_context = [Context()], Context
def get_context():
    return _stack[-1]
def get_exec():
    return get_context().settings["model_path"]
@contextlib.contextmanager
def use_context(context):
    _stack.append(context)
    yield
    _stack.pop()
""",
    "layer": """
from . import like_vllm
from .runtime_context import get_context, get_exec
def try_get_optimal_moe_config(w1_shape, w2_shape, top_k, dtype, M):
    return get_exec() and {"BLOCK_SIZE_M": M, "BLOCK_SIZE_K": w2_shape[2]}
def fused_experts(x, w1, w2, weights, ids):
    assert get_exec() and get_context().tp_group.world_size == 1
    return like_vllm(x, w1, w2, weights, ids, inplace=False)
""",
}


@pytest.fixture
def library(tmp_path, monkeypatch):
    tmp_path /= "site-packages"
    (tmp_path / "standin").mkdir(parents=True)
    (tmp_path / "standin" / "__init__.py").write_text(LIBRARY)
    (tmp_path / "standin" / "ops.py").write_text("from . import like_vllm as fused_experts")
    for name, source in IN_A_SERVER.items():
        (tmp_path / "standin" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "standin"
    moe_installed._call_style.cache_clear()
    moe_installed._sglang_runtime.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "standin"]:
        del sys.modules[name]


@pytest.mark.parametrize(("tokens", "experts", "topk"), [(1, 8, 2), (300, 3, 3), (700, 5, 2), (7, 64, 6)])
def test_the_tables_have_vllms_layout(tokens, experts, topk):
    choices = moe_routing.route(tokens, experts, topk)[1]
    owners = choices.flatten().tolist()
    for height, slots, block_experts, padded in zip(
        moe_routing.HEIGHTS, *moe_routing.tables(choices, experts), strict=True
    ):
        wanted_slots, wanted_experts = [], []
        for expert in range(experts):
            own = [slot for slot, owner in enumerate(owners) if owner == expert]
            own += [len(owners)] * (-len(own) % height)
            wanted_slots += own
            wanted_experts += [expert] * (len(own) // height)
        assert (slots[:padded].tolist(), block_experts[: padded // height].tolist()) == (wanted_slots, wanted_experts)


def test_on_a_gpu_the_sizes_are_mixtrals_and_the_default_follows_the_token_count():
    kernel = tunefork.lookup(KernelSource, "fused_moe").build(H100)
    arguments = kernel.make_args({**kernel.shape, "N": 24, "K": 16}, "bfloat16", "cpu")
    assert (arguments[1].shape, arguments[4].shape) == ((8, 48, 16), (8, 16, 24))
    assert [kernel.shape[size] for size in ("E", "N", "K", "TOPK")] == [8, 14336, 4096, 2]
    defaults = [tuple(kernel.default({"M": tokens, "E": 8}).values()) for tokens in (32, 96, 512, 1536)]
    assert defaults == [
        (16, 64, 128, 1, 4, 4),
        (32, 128, 64, 1, 4, 3),
        (64, 128, 64, 1, 8, 3),
        (128, 128, 64, 16, 8, 3),
    ]
    assert all(kernel.default({"M": tokens, "E": 8}) in kernel.space for tokens in range(1, 4097, 7))


def test_the_default_is_from_vllms_file_for_the_card_where_there_is_one(tmp_path):
    row = {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8, "num_warps": 2}
    path = tmp_path / "E=8,N=512,device_name=NVIDIA_H200.json"
    path.write_text(json.dumps({"triton_version": "3.8.0", "1": {}, "64": {**row, "SPLIT_K": 1}}))
    h200 = attrs.evolve(H100, name="NVIDIA H200 NVL")
    kernel, by_rule = (tunefork.lookup(KernelSource, f"fused_moe{o}").build(h200) for o in (f":shipped={tmp_path}", ""))
    assert (kernel.default({"M": 40, "E": 8, "N": 512}), kernel.note) == (row, None)
    assert kernel.default({"M": 40, "E": 8, "N": 64}) == by_rule.default({"M": 40, "E": 8, "N": 64})
    assert "may ship a better file" in by_rule.note
    with pytest.raises(UsageError, match=r"H200\.json: its config for 2 tokens has no 'BLOCK_SIZE_M'"):
        kernel.default({"M": 2, "E": 8, "N": 512})


def test_one_binary_serves_every_token_count_and_group_size():
    kernel, cached = tunefork.lookup(KernelSource, "fused_moe").build(H100), []
    for tokens, group in ((1, 1), (16, 16), (37, 32)):
        args = kernel.make_args({"M": tokens, "E": 4, "N": 64, "K": 32, "TOPK": 1}, "bfloat16", "cpu")
        with compiler(kernel.fn, args, kernel.grid) as compile_config:
            binary = compile_config(**{**kernel.default({"M": 4096, "E": 4}), "GROUP_SIZE_M": group})
        cached.append(binary.cached)
    assert cached == [False, True, True]
    # Three stages in shared memory show that the loads are pipelined, although the operands are chosen at run time.
    assert binary.metrics["shared"] >= 3 * (128 + 128) * 64 * 2


@pytest.mark.parametrize("function", ["standin.ops:fused_experts", "standin:like_early_vllm", "standin:like_sglang"])
def test_an_installed_kernel_gets_each_config_and_is_checked(library, function):
    default = tunefork.lookup(KernelSource, "fused_moe").build(H100).default({"M": 9, "E": 4})
    space = [{**default, "BLOCK_SIZE_K": depth} for depth in (64, 256)]
    provider = "cpu" if "ops" in function else "cpu:isolate=false"
    result = tunefork.tune(f"fused_moe:kernel={function}", shape=SMALL, space=space, provider=provider)
    assert {trial.config["BLOCK_SIZE_K"]: trial.status for trial in result.trials} == {
        128: "ok",
        64: "ok",
        256: "wrong",
    }
    assert (result.name, result.checked, result.baseline.config) == ("fused_moe", "reference", default)
    assert result.peer_us > 0


def test_a_kernel_that_needs_a_server_gets_one_and_its_own_choice_is_the_default(library):
    target = "fused_moe:kernel=standin.layer:fused_experts"
    result = tunefork.tune(target, shape=SMALL, max_trials=1, provider="cpu:isolate=false")
    assert (result.best.config, result.checked) == ({"BLOCK_SIZE_M": 9, "BLOCK_SIZE_K": 24}, "reference")
    assert sys.modules["standin.runtime_context"].get_context().settings is None


def test_an_override_that_does_not_reach_the_kernel_is_an_error(library):
    target = "fused_moe:kernel=standin:like_vllm,override=standin:elsewhere"
    with pytest.raises(tunefork.TuningError, match="never read the config given to standin:elsewhere"):
        tunefork.tune(target, shape=SMALL, max_trials=1, provider="cpu:isolate=false")


def test_another_version_of_the_library_is_tuned_anew_and_check_loads_it_only_when_named(library):
    target, settings = "fused_moe:kernel=standin:like_vllm", {"max_trials": 1, "provider": "cpu:isolate=false"}
    assert [tunefork.tune(target, shape=SMALL, **settings).reused for _ in range(2)] == [0, 1]
    sys.modules["standin"].__version__ = "2"
    flags = ["--json", "--tolerance", "100000%", "--provider", "cpu:isolate=false"]
    runs = [json.loads(CliRunner().invoke(check, [*names, *flags]).stdout)["checks"][0] for names in ([], [target])]
    assert [(run["status"], run["changes"]) for run in runs] == [("skipped", []), ("ok", ["the source changed"])]
    assert tunefork.tune(target, shape=SMALL, **settings).reused == 0


@pytest.mark.parametrize(
    ("target", "shape", "message"),
    [
        ("fused_moe", "E=2,TOPK=3", "TOPK=3 of E=2"),
        ("fused_moe:override=standin:elsewhere", SMALL, "give kernel= too"),
        ("fused_moe:kernel=standin:absent", SMALL, "cannot load kernel=standin:absent"),
        ("fused_moe:kernel=standin", SMALL, "must name a function"),
        ("fused_moe:kernel=standin:elsewhere", SMALL, "cannot call standin:elsewhere with"),
        ("fused_moe:kernel=json:dumps", SMALL, "found no override_config"),
    ],
)
def test_bad_input_names_its_cause(library, target, shape, message):
    with pytest.raises(UsageError, match=message):
        tunefork.tune(target, shape=shape, provider="cpu")


def test_the_documented_sweep_writes_vllms_file(tmp_path):
    (line,) = "".join(examples("docs/deploy/moe.md", "console", tmp_path)).splitlines()
    done = command(*shlex.split(line.removeprefix("$ tunefork")), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (file,) = (tmp_path / "configs").glob("E=4,N=64,device_name=*.json")
    tunables = list(tunefork.lookup(KernelSource, "fused_moe").build(H100).space.tunables)
    assert {tokens: list(config) for tokens, config in json.loads(file.read_text()).items()} == {
        "1": tunables,
        "16": tunables,
    }


def test_pytorchs_loop_gives_the_references_answer():
    kernel = tunefork.lookup(KernelSource, "fused_moe").build(H100)
    calls = [kernel.make_args({"M": 3, "E": 9, "N": 8, "K": 16, "TOPK": 2}, "float32", "cpu") for _ in range(2)]
    kernel.reference(*calls[0])
    kernel.peer(*calls[1])
    assert calls[0][2].all()
    torch.testing.assert_close(*calls)
