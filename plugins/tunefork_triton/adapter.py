"""The half of the adapter that runs in the caller's process. It imports Triton only once it meets a kernel."""

import functools
import inspect
import math
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from tunefork import Adapter, Config, Launch, Problem, Program, UsageError
from tunefork.kit import Failure

_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@attrs.frozen
class TritonAdapter(Adapter):
    """Kernels made by triton.jit, also under triton.heuristics and triton.autotune."""

    def priority(self, fn: Any) -> int | None:
        if "triton" not in sys.modules:
            return None
        from .internals import is_kernel

        return 50 if is_kernel(fn) else None

    def unwrap(self, fn: Any) -> Any:
        return _layers(fn)[-1].fn

    def configs(self, fn: Any) -> Sequence[Any] | None:
        return next((layer.configs for layer in _layers(fn) if hasattr(layer, "configs")), None)

    def snippet(self, config: Config) -> str:
        values = {name: value for name, value in config.items() if name not in _CONFIG_OPTIONS}
        options = "".join(f", {name}={config[name]!r}" for name in _CONFIG_OPTIONS if name in config)
        return (
            f"triton.Config({{{', '.join(f'{name!r}: {_source(value)}' for name, value in values.items())}}}{options})"
        )

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        if "triton" not in sys.modules:
            return None
        from .shipping import reduce

        return reduce(value)

    def program(self, problem: Problem) -> Program:
        from . import internals

        *wrappers, kernel = _layers(problem.fn)
        if problem.grid is None:
            raise UsageError(f"the Triton kernel {problem.name} needs grid=: a tuple, or a function of its arguments")
        interpreted = internals.is_interpreted(kernel)
        if problem.device.kind == "cpu" and not interpreted:
            raise UsageError(f"{problem.name} needs tensors on a GPU, or TRITON_INTERPRET=1 set before Python starts")
        for wrapper in wrappers:
            if getattr(wrapper, "user_defined_pre_hook", False) or getattr(wrapper, "early_config_prune", None):
                raise UsageError(f"{problem.name} has a pre_hook or a pruner: tune its .fn on configs that are safe")
        _check_names(problem)
        return Program(
            fn=kernel,
            runtime=f"{__package__}.runtime:{'InterpretedRuntime' if interpreted else 'TritonRuntime'}",
            launch=functools.partial(_launch, problem, wrappers, _defaults(kernel)),
            compiled=not interpreted,
            note="Triton's interpreter ran the kernel: its times say nothing of a GPU" if interpreted else None,
            warm_up=None if interpreted else internals.prepare_for_launch,
        )


@attrs.frozen
class KeyedLaunch(Launch):
    build_key: tuple[str, str] = attrs.field(kw_only=True)


def _layers(fn: Any) -> list[Any]:
    """The decorators from the outside in, then the kernel itself."""
    layers = [fn]
    while not inspect.isfunction(layers[-1].fn):
        layers.append(layers[-1].fn)
    return layers


def _defaults(kernel: Any) -> dict[str, Any]:
    parameters = inspect.signature(kernel.fn).parameters
    return {name: each.default for name, each in parameters.items() if each.default is not each.empty}


def _check_names(problem: Problem) -> None:
    """Refuse at once what every config would fail on."""
    from . import internals

    if len(problem.args) > len(problem.parameters):
        raise UsageError(f"{problem.name} takes {len(problem.parameters)} arguments, but got {len(problem.args)}")
    known = {*problem.parameters, *internals.option_names()}
    if unknown := [name for name in (*problem.space.tunables, *problem.kwargs) if name not in known]:
        raise UsageError(
            f"{', '.join(unknown)} is neither a launch option nor a parameter of {problem.name}: "
            f"its parameters are {', '.join(problem.parameters)}"
        )


def _launch(
    problem: Problem, wrappers: Sequence[Any], defaults: Mapping[str, Any], config: Mapping[str, Any]
) -> Launch:
    from . import internals

    added = dict(config)
    for wrapper in wrappers:
        for name, heuristic in getattr(wrapper, "values", {}).items():
            added[name] = heuristic({**problem.arguments, **added})
    try:
        grid = problem.grid({**defaults, **problem.arguments, **added}) if callable(problem.grid) else problem.grid
    except Exception as error:
        raise Failure("launch_error", f"the grid function raised {type(error).__name__}: {error}") from None
    if not isinstance(grid, tuple | list) or not 1 <= len(grid) <= 3:
        raise ValueError(f"the grid must be a tuple of one to three numbers, not {grid!r}")
    # Compile time grows with the elements that each thread handles, as its code is unrolled.
    tile = math.prod(v for name, v in config.items() if type(v) is int and v >= 16 and name not in _CONFIG_OPTIONS)
    effort = tile / (config.get("num_warps") or 4)
    grid = (*map(operator.index, grid), 1, 1)[:3]
    if internals.is_interpreted(_layers(problem.fn)[-1]):
        return Launch(added, grid)
    return KeyedLaunch(added, grid, effort=effort, build_key=internals.build_key())


def _source(value: Any) -> str:
    return str(getattr(value, "__name__", None) or repr(value).replace("triton.language.", "tl."))
