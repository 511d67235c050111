"""Calls an installed `fused_experts`, such as vLLM's or SGLang's, under a config."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from tunefork import UsageError
from tunefork.kit import resolve

_OVERRIDE = "override_config"
_CHOOSER = "try_get_optimal_moe_config"


@attrs.frozen
class Installed:
    """A function to tune that calls a library's `fused_experts` under the given config.

    It holds only text, so that workers import the library themselves and the store need not walk through it.
    """

    kernel: str
    override: str | None
    """None if the function takes the config as an argument."""
    edition: str
    """Makes another version of the library another source to the store."""

    @classmethod
    def find(cls, kernel: str, override: str | None) -> Installed:
        fn = inspect.unwrap(_load("kernel", kernel))
        home = getattr(fn, "__module__", None) or kernel.partition(":")[0]
        if override is not None:
            _load("override", override)
        elif _OVERRIDE not in _parameters(fn):
            modules = [*_outwards(kernel.partition(":")[0]), *_outwards(home)]
            owner = next((name for name in modules if hasattr(sys.modules.get(name), _OVERRIDE)), None)
            if owner is None:
                raise UsageError(
                    f"fused_moe found no {_OVERRIDE} for {kernel}: give override=module:function, "
                    "a context manager that takes the config"
                )
            override = f"{owner}:{_OVERRIDE}"
        _call_style(kernel)
        version = getattr(sys.modules.get(home.partition(".")[0]), "__version__", "")
        file = Path(getattr(sys.modules.get(home), "__file__", None) or "")
        code = hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else ""
        return cls(kernel, override, f"{version} {code}")

    @property
    def has_own_choice(self) -> bool:
        return _CHOOSER in _globals_of(resolve(self.kernel))

    def own_choice(self, shape: Mapping[str, int]) -> dict[str, Any]:
        """The config that the library itself picks for 16-bit weights: from its files, or by its rule."""
        experts, width, hidden = shape["E"], shape["N"], shape["K"]
        choose = _globals_of(resolve(self.kernel))[_CHOOSER]
        try:
            with _as_in_a_server(self.kernel):
                return dict(
                    choose((experts, 2 * width, hidden), (experts, hidden, width), shape["TOPK"], None, shape["M"])
                )
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UsageError(f"fused_moe cannot ask {self.kernel} for its own config: {cause}") from error

    def __call__(self, x: Any, w1: Any, w2: Any, gates: Any, choices: Any, **values: int) -> Any:
        config, call = _Watched(values), _call_style(self.kernel)
        overriding = resolve(self.override)(config) if self.override else contextlib.nullcontext()
        with _as_in_a_server(self.kernel), overriding:
            output = call(x, w1, w2, gates, choices, **({} if self.override else {_OVERRIDE: config}))
        # Otherwise every trial would time the same thing, and noise would pick the winner.
        if not config.was_read:
            raise RuntimeError(f"{self.kernel} never read the config given to {self.override or _OVERRIDE}")
        return output


class _Watched(dict[str, int]):
    """A config that remembers whether the library read it, during one call."""

    was_read = False

    def __getitem__(self, name: str) -> int:
        self.was_read = True
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        # With this defined, dict(config) and **config go through __getitem__ too.
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name in ("copy", "get", "items", "pop", "values"):
            self.was_read = True
        return super().__getattribute__(name)


@functools.cache
def _call_style(kernel: str) -> Callable[..., Any]:
    """The function as one of (x, w1, w2, gates, choices) that leaves x alone."""
    fn = resolve(kernel)
    parameters = _parameters(fn)
    options: dict[str, Any] = {"inplace": False} if "inplace" in parameters else {}
    if "moe_runner_config" in parameters:
        if (runner := _globals_of(fn).get("MoeRunnerConfig")) is None:
            raise UsageError(f"fused_moe cannot call {kernel}: its module has no MoeRunnerConfig")
        options["moe_runner_config"] = runner(inplace=False)
    packed = "topk_output" in parameters
    try:
        inspect.signature(fn).bind(*range(4 if packed else 5), **options)
    except TypeError as error:
        wanted = "(hidden_states, w1, w2, topk_weights, topk_ids)"
        raise UsageError(f"fused_moe cannot call {kernel} with {wanted}: {error}") from None
    except ValueError:  # A function written in C may have no signature.
        pass
    if packed:
        return lambda x, w1, w2, gates, choices, **more: fn(x, w1, w2, (gates, choices, None), **options, **more)
    return functools.partial(fn, **options)


def _as_in_a_server(kernel: str) -> contextlib.AbstractContextManager[object]:
    """SGLang's kernel reads the server's settings and its group of GPUs, and raises in a process that has neither."""
    runtime = _sglang_runtime(kernel)
    if runtime is None or runtime.get_context().is_config_namespace_published("exec"):
        return contextlib.nullcontext()
    scope: contextlib.AbstractContextManager[object] = runtime.use_context(_lone_server(runtime))
    return scope


@functools.cache
def _sglang_runtime(kernel: str) -> Any:
    """SGLang's module `runtime_context`, if the kernel's module uses it."""
    reader = _globals_of(resolve(kernel)).get("get_exec")
    return None if reader is None else inspect.getmodule(reader)


@functools.cache
def _lone_server(runtime: Any) -> Any:
    """SGLang's context for a server with default settings and one GPU. "dummy" is its own word for no model."""
    settings = importlib.import_module(f"{runtime.__package__}.server_args").ServerArgs(model_path="dummy")
    context = runtime.create_context(settings, role="scheduler")
    # The kernel asks the group only for its size, to see whether its output must suit a collective.
    context.parallel.override_permanently(tp_group=types.SimpleNamespace(world_size=1))
    return context


def _globals_of(fn: Any) -> Mapping[str, Any]:
    return getattr(inspect.unwrap(fn), "__globals__", {})


def _load(option: str, path: str) -> Any:
    try:
        found = resolve(path)
    except Exception as error:
        raise UsageError(f"fused_moe cannot load {option}={path}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise UsageError(f"fused_moe: {option} must name a function, as module:function, not {path!r}")
    return found


def _parameters(fn: Any) -> set[str]:
    try:
        return set(inspect.signature(fn).parameters)
    except ValueError:
        return set()


def _outwards(module: str) -> list[str]:
    return [module.rsplit(".", cuts)[0] for cuts in range(module.count(".") + 1)]
