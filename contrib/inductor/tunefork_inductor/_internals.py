"""Every use of torch's private names. They were checked against torch 2.11, 2.13 and 2.14.

Importing Inductor takes seconds, so this module does it only inside functions.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import importlib
import importlib.util
import math
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from tunefork import Config, Device, Trial, TuneforkError
from tunefork.kit import warn_once

from ._advisor import TIMER, Advisor, Offer
from ._ahead import Lookahead
from ._gemm import TILE, TUNABLES, Gemm, Template

HOST = "torch._inductor.compile_fx"
_MARK = "tunefork"
# With fewer workers, compiles that turn out needless would delay those that are needed.
_FEWEST_WORKERS = 4
_CACHE_FOLDERS = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
# Where Inductor keeps its lists of GEMM configs: since torch 2.14, and before.
_TEMPLATE_HEURISTICS = ("heuristics.template", "template_heuristics")


def _inductor(name: str) -> Any:
    return importlib.import_module(f"torch._inductor.{name}")


@functools.cache
def _template_heuristics() -> tuple[str, Path] | None:
    """The name and the folder of that package in the installed torch, which is not imported. None without torch."""
    if (spec := importlib.util.find_spec("torch")) is None or spec.origin is None:
        return None
    for package in _TEMPLATE_HEURISTICS:
        folder = Path(spec.origin).parent.joinpath("_inductor", *package.split("."))
        if (folder / "triton.py").is_file():
            return package, folder
    raise TuneforkError("this version of torch keeps Inductor's GEMM configs in a place that is not known")


def _heuristics_module(name: str) -> Any:
    found = _template_heuristics()
    assert found is not None, "only Inductor's own calls lead here"
    return _inductor(f"{found[0]}.{name}")


def is_imported() -> bool:
    return hasattr(sys.modules.get(HOST), "compile_fx")


@contextlib.contextmanager
def _or_else(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if consequence not in hooks.faults:
            hooks.faults.add(consequence)
            warn_once(f"tunefork-inductor: {consequence}: {type(error).__name__}: {error}")


class Hooks:
    """Wraps three of Inductor's methods, for good. Without an advisor the wrappers only pass calls on.

    `config.inductor_choices_class` would not do: each thread reads it once, and it would displace the user's own class.
    """

    def __init__(self) -> None:
        self.decided = False
        self.faults: set[str] = set()
        self.running: set[Future[None]] = set()
        self._advisor: Advisor | None = None
        self._compile_ahead = False
        self._wrapped: set[str] = set()

    def attach(self, advisor: Advisor | None, compile_ahead: bool) -> None:
        self.decided, self._advisor, self._compile_ahead = True, None, False
        if advisor is None:
            return
        with _or_else("Inductor keeps its own GEMM candidates"):
            if compile_ahead:
                with _or_else("Inductor's workers start late"):
                    _start_workers()
            importlib.import_module(HOST)
            self._wrap("codecache", "FxGraphHashDetails", "__init__", self._hash_graph)
            self._wrap("choices", "InductorChoices", "_finalize_template_configs", self._finalize)
            self._advisor = advisor
        if compile_ahead:
            with _or_else("nothing is compiled ahead"):
                self._wrap("runtime.triton_heuristics", "CachingAutotuner", "_coordinate_descent_tuning", self._descend)
                self._compile_ahead = True

    def _wrap(self, module: str, owner: str, name: str, wrapper: Callable[..., Any]) -> None:
        if owner not in self._wrapped:
            cls = getattr(_inductor(module), owner)
            stock = getattr(cls, name)
            setattr(cls, name, functools.wraps(stock)(lambda *args, **kwargs: wrapper(stock, *args, **kwargs)))
            self._wrapped.add(owner)

    def _hash_graph(self, stock: Any, details: Any, *args: Any, **kwargs: Any) -> None:
        """Inductor's cache of graphs must not answer a tuning with a guess, or a stock compile with our choices."""
        stock(details, *args, **kwargs)
        with _or_else("Inductor's cache may mix graphs compiled with and without tunefork"):
            if (advisor := self._active()) is not None:
                details.tunefork = (advisor.searches, advisor.candidates, repr(advisor.settings["heuristics"]))

    def _active(self) -> Advisor | None:
        config, advisor = _inductor("config"), self._advisor
        autotuning = (config.max_autotune or config.max_autotune_gemm) and not config.deterministic
        return advisor if advisor is not None and autotuning and advisor.mode != "off" else None

    def _finalize(self, stock: Any, *args: Any, **kwargs: Any) -> Any:
        choices = stock(*args, **kwargs)
        with _or_else("Inductor keeps its own GEMM candidates"):
            if (advisor := self._active()) is not None:
                return self._narrow(advisor, choices, kwargs["op_name"] if "op_name" in kwargs else args[4])
        return choices

    def _narrow(self, advisor: Advisor, choices: Sequence[Any], op: str) -> list[Any]:
        selection = _inductor("select_algorithm")
        # AutoHeuristic learns from all the timings, and a kernel per size hint needs candidates for each hint.
        if op == "mm-ah" or _inductor("config").multi_kernel_hints:
            return list(choices)
        if self._feedback not in selection.get_algorithm_selector_cache().feedback_saver_fns:
            selection.add_feedback_saver(self._feedback)
        # Layers of one graph that share a shape must share candidates, or Inductor would time each again.
        offers: dict[Any, Offer] = vars(_inductor("virtualized").V.graph).setdefault("tunefork_offers", {})
        narrowed, marks = [], []
        for template in dict.fromkeys(choice.template for choice in choices):
            own = [choice for choice in choices if choice.template is template]
            if not (isinstance(template, selection.TritonTemplate) and _is_gpu_gemm(own[0])):
                narrowed += own
                continue
            candidates = _Candidates(own, op)
            gemm = candidates.describe()
            name = (gemm.template, gemm.device, *gemm.key.items(), gemm.stock)
            offer = offers[name] = offers.get(name) or advisor.offer(gemm)
            picked = {config: candidates.choice(config) for config in offer.configs}
            narrowed += picked.values()
            marks += [(choice, (advisor, offer, picked)) for choice in picked.values()]
        for choice, mark in marks:
            choice.annotations[_MARK] = mark
        return narrowed

    def _feedback(self, timings_ms: Mapping[Any, float], *_: Any) -> None:
        with _or_else("Inductor's timings are not stored"):
            extern = _inductor("select_algorithm").ExternKernelCaller
            aten_us = min((1e3 * ms for c, ms in timings_ms.items() if isinstance(c, extern)), default=math.inf)
            for caller in timings_ms:
                advisor, offer, picked = getattr(caller, "annotations", {}).get(_MARK, (None, None, {}))
                if offer is not None and offer.awaited:
                    trials = [_trial(config, choice.choice, timings_ms) for config, choice in picked.items()]
                    advisor.record(offer, list(filter(None, trials)), aten_us if 0 < aten_us < math.inf else None)

    def _descend(self, stock: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            with _or_else("nothing is compiled ahead"):
                if self._compile_ahead and self._advisor is not None and self._advisor.mode != "off":
                    stack.enter_context(_compiling_ahead(kernel))
            return stock(kernel, *args, **kwargs)


hooks = Hooks()


def _is_gpu_gemm(choice: Any) -> bool:
    return (
        isinstance(choice.inputs, _inductor("kernel_inputs").MMKernelInputs)
        and choice.inputs.device_type == "cuda"
        and set(TUNABLES) <= choice.params.to_kwargs().keys()
    )


class _Candidates:
    """One template's choices for one GEMM, by config."""

    def __init__(self, stock: Sequence[Any], op: str) -> None:
        self._first, self._op = stock[0], op
        settings = [choice.params.to_kwargs() for choice in stock]
        varying = {name for each in settings for name in each if any(o.get(name) != each[name] for o in settings)}
        self._names = (*TUNABLES, *sorted(varying - {*TUNABLES, "EVEN_K"}))
        self._stock = {self._config(each): choice for each, choice in zip(settings, stock, strict=True)}
        self._others: dict[Config, Any] = {}
        lookup = _heuristics_module("registry").get_template_heuristic
        self._heuristic = lookup(self._first.template.uid, "cuda", op)

    def _config(self, settings: Mapping[str, Any]) -> Config:
        return Config({name: settings.get(name) for name in self._names})

    def choice(self, config: Config) -> Any:
        if config not in self._stock and config not in self._others:
            self._others[config] = self._make(config)
        return self._stock.get(config) or self._others[config]

    def describe(self) -> Gemm:
        config, inputs, template = _inductor("config"), self._first.inputs, self._first.template
        name = self._op if template.name in ("mm", "bmm", self._op) else f"{self._op}_{template.name}"
        exhaustive = config.max_autotune_gemm_search_space == "EXHAUSTIVE"
        return Gemm(
            template=Template(f"inductor_{name}", template.src_hash or template.uid),
            device=_device(inputs.device()),
            key=_key(inputs, self._first.extra_kwargs),
            stock=tuple(self._stock),
            admits=(lambda wanted: self.choice(wanted) is not None) if self._may_widen() else None,
            exhaustive=exhaustive,
            has_fallback=_inductor("utils").use_aten_gemm_kernels(),
        )

    def _may_widen(self) -> bool:
        """Only the plain templates on NVIDIA cards, under Inductor's own heuristics, go beyond its short list."""
        stock = _heuristics_module("triton")
        plain = (stock.CUDAMMTemplateConfigHeuristic, stock.CUDAAddMMTemplateConfigHeuristic)
        return type(self._heuristic) in plain and self._names == TUNABLES

    def _make(self, config: Config) -> Any:
        """A choice that Inductor's exhaustive search would make too, or None. It goes through the same steps."""
        heuristic, first = self._heuristic, self._first
        listed = _exhaustive(heuristic).get(tuple(config[name] for name in TUNABLES))
        if listed is None:
            return None
        sizes, itemsize = first.inputs.mnk_symbolic(), first.inputs.dtype().itemsize
        lean = heuristic._prune_reg_spill_configs([listed])
        for scaled in heuristic.preprocess_mm_configs(*sizes, configs=lean, dtype_size=itemsize, op_name=self._op):
            settings = heuristic._convert_config_to_template_kwargs(scaled, *sizes, first.inputs.out_dtype())
            if self._config(settings) == config:
                own = {name: settings[name] for name in (*TUNABLES, "EVEN_K")}
                params = type(first.params)({**first.params.to_kwargs(), **own})
                return type(first)(first.template, params, first.extra_kwargs, first.layout, first.inputs)
        return None


@functools.cache
def _exhaustive(heuristic: Any) -> dict[tuple[int, ...], Any]:
    fields = [name.lower() for name in TUNABLES]
    return {tuple(getattr(each, name) for name in fields): each for each in heuristic.exhaustive_configs}


def _key(inputs: Any, extra: Mapping[str, Any]) -> dict[str, Any]:
    """A dynamic size counts as the one that Inductor times with. Reading it adds no guard."""
    left, right = inputs.mat1mat2()
    strides = dict(zip(map(id, inputs.nodes()), inputs.strides_hinted(), strict=True))
    key: dict[str, Any] = dict(zip("MNK", map(int, inputs.mnk_hinted()), strict=True))
    if len(left.get_size()) > 2:
        key["B"] = int(inputs.batch_hinted())
    key["layout"] = "".join(_order(strides[id(node)]) for node in (left, right))
    key["dtype"] = str(left.get_dtype()).removeprefix("torch.")
    if inputs.out_dtype() != left.get_dtype():
        key["out.dtype"] = str(inputs.out_dtype()).removeprefix("torch.")
    if key["dtype"] == "float32":
        key["tf32"] = _is_true(extra.get("ALLOW_TF32"))
    if any(getattr(size, "free_symbols", None) for size in (*left.get_size(), *right.get_size())):
        key["dynamic"] = True
    return key


def _is_true(value: object) -> bool:
    return str(value) == "True"  # It may be an expression in dynamic sizes, which has no truth value.


def _order(strides: Sequence[int]) -> str:
    return "n" if strides[-1] == 1 else "t" if strides[-2] == 1 else "s"


def _device(place: Any) -> Device:
    torch: Any = importlib.import_module("torch")
    card, amd = torch.cuda.get_device_properties(place), torch.version.hip is not None
    return Device(
        "cuda",
        card.name,
        index=place.index or 0,
        vendor="amd" if amd else "nvidia",
        arch=card.gcnArchName.partition(":")[0] if amd else f"sm_{card.major}{card.minor}",
        processors=card.multi_processor_count,
        warp_size=card.warp_size,
        shared_bytes=getattr(card, "shared_memory_per_block_optin", getattr(card, "shared_memory_per_block", None)),
        l2_bytes=card.L2_cache_size,
        memory_bytes=card.total_memory,
    )


def _trial(config: Config, caller: Any, timings_ms: Mapping[Any, float]) -> Trial | None:
    """None for a config that was filtered out after it was offered."""
    if caller is None or caller.failed:
        return Trial(config, "compile_error", error="Inductor could not compile it")
    if caller not in timings_ms:
        return None
    if 0 < timings_ms[caller] < math.inf:
        return Trial(config, "ok", time_us=1e3 * timings_ms[caller], timer=TIMER)
    return Trial(config, "launch_error", error="Inductor could not run it")


def _start_workers() -> None:
    """They take seconds to import torch, and until then Inductor compiles on its own thread."""
    torch: Any = importlib.import_module("torch")
    wanted = (torch.version.cuda or torch.version.hip) and os.environ.get("TORCH_WARM_POOL", "1") == "1"
    if wanted and _inductor("config").worker_start_method == "subprocess":
        # Triton hashes its own library before any compile. That needs no interpreter lock, so it can overlap imports.
        threading.Thread(target=_inductor("runtime.triton_compat").triton_key, name="tunefork-triton-key").start()
        _inductor("async_compile").AsyncCompile.use_process_pool()
        # Inductor does this before its own first compile. With another ptxas, the workers' binaries would be misses.
        _inductor("runtime.compile_tasks")._set_triton_ptxas_path()


@contextlib.contextmanager
def _compiling_ahead(kernel: Any) -> Iterator[None]:
    """Inductor's descent compiles one config, times it, and only then compiles the next."""
    compiling, descent = _inductor("async_compile"), _inductor("runtime.coordinate_descent_tuner")
    tuner, workers = kernel.coordesc_tuner, compiling.get_compile_threads()
    if workers < _FEWEST_WORKERS or not kernel.filename or not compiling.AsyncCompile.use_process_pool():
        yield
        return
    folders = {name: os.environ[name] for name in _CACHE_FOLDERS if name in os.environ}
    job = functools.partial(compile_config, kernel.filename, kernel.fn.__name__, folders)

    def neighbours(config: Any) -> Iterator[Any]:
        for field in tuner.tunable_fields:
            if (now := descent.get_field(config, field)) is not None:
                for value in tuner.get_neighbour_values(field, now):
                    other = copy.copy(config)
                    other.kwargs = dict(config.kwargs)
                    descent.set_field(other, field, value)
                    if tuner.is_valid_config(other):
                        yield other

    submit = functools.partial(compiling.AsyncCompile.process_pool().submit, job)
    ahead = Lookahead(submit, neighbours, descent.triton_config_to_hashable, workers - 1, hooks.running)
    for result in kernel.compile_results:
        ahead.skip(result.config)
    stock = tuner.compare_config

    def compare_config(time_of: Any, candidate: Any, leader: Any, *args: Any, **kwargs: Any) -> Any:
        with _or_else("nothing is compiled ahead"):
            ahead.prepare(candidate, leader)
        return stock(time_of, candidate, leader, *args, **kwargs)

    tuner.compare_config = compare_config
    try:
        yield
    finally:
        del tuner.compare_config


def compile_config(path: str, name: str, folders: Mapping[str, str], config: Any) -> None:
    """Runs in one of Inductor's workers, and leaves the binary in Triton's cache."""
    tasks = _inductor("runtime.compile_tasks")
    tasks._set_triton_ptxas_path()
    os.environ.update(folders)
    getattr(tasks._reload_python_module(Path(path).stem, path), name)._precompile_config(config)


def listed_tiles(dtype: str, amd: bool) -> list[dict[str, int]]:
    """The GEMM configs of the installed torch, read from its source. Without torch there are none."""
    name = "int8_mm_configs" if dtype == "int8" else "scaled_mm_configs" if "float8" in dtype else "mm_configs"
    return (amd and _listed("ROCmConfigHeuristic", name)) or _listed("BaseConfigHeuristic", name)


@functools.cache
def _listed(owner: str, name: str) -> list[dict[str, int]]:
    if (place := _template_heuristics()) is None:
        return []
    source = (place[1] / "triton.py").read_text(encoding="utf-8")
    # Parsing the whole file would take longer than some tunings do.
    body = source.partition(f"\nclass {owner}(")[2].partition("\nclass ")[0]
    if (found := re.search(rf"^( +)self\.{name}\b[^=\n]*= (\[\n.*?\n\1\])", body, re.MULTILINE | re.DOTALL)) is None:
        return []
    fields = (*(axis.lower() for axis in TILE), "num_stages", "num_warps")
    rows = []
    for call in ast.walk(ast.parse(found[2])):
        if isinstance(call, ast.Call):
            values = {**dict(zip(fields, call.args, strict=False)), **{str(k.arg): k.value for k in call.keywords}}
            rows.append({k: v.value for k, v in values.items() if isinstance(v, ast.Constant) and type(v.value) is int})
    return [row for row in rows if {*fields} - {"num_stages"} <= row.keys()]
