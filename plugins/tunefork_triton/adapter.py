"""The half of the adapter that runs in the caller's process. It imports Triton only once it meets a kernel."""

import contextlib
import functools
import math
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Adapter, Config, Diagnosis, Launch, Problem, Program, UsageError
from tunefork.kit import Failure, Tuner

_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@attrs.frozen
class TritonAdapter(Adapter):
    """Kernels made by triton.jit, also under triton.heuristics and triton.autotune."""

    host = "triton"

    def priority(self, fn: Any) -> int | None:
        if "triton" not in sys.modules:
            return None
        from .internals.jit import is_kernel

        return 50 if is_kernel(fn) else None

    def unwrap(self, fn: Any) -> Any:
        from .internals.autotuner import layers

        return layers(fn)[-1].fn

    def configs(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tuner = self.tuner(fn)
        return None if tuner is None else tuner.describe(tuple(args), kwargs).space

    def supplied(self, fn: Any) -> set[str]:
        from .internals.autotuner import supplied

        return supplied(fn)

    def toolchain(self, fn: Any) -> str:
        from .internals import autotuner, jit

        return f"triton {sys.modules['triton'].__version__}" + ", interpreter" * jit.is_interpreted(
            autotuner.layers(fn)[-1]
        )

    def identify(self, value: object) -> object | None:
        if "triton.language" not in sys.modules:
            return None
        from .sources import identify
        from .tuner import Winner

        return [value.choice.config] if isinstance(value, Winner) else identify(value)

    def adopt(self, package: bytes) -> None:
        from .internals import packages

        packages.unpack(package)

    def diagnose(self) -> Iterable[Diagnosis]:
        from .checks import check_toolchain

        return check_toolchain()

    def autotune(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        from . import dropin, graphs

        graphs.watch()
        return dropin.decorate(fn, configs, options, settings)

    def install(self) -> None:
        from . import dropin, graphs
        from .internals import autotuner

        autotuner.take_over(dropin.run, dropin.with_grid, dropin.bench)
        graphs.watch()

    def withhold_launches(self) -> contextlib.AbstractContextManager[object]:
        from .ahead import withhold_launches

        return withhold_launches()

    def tuner(self, value: object) -> Tuner | None:
        if self.priority(value) is None:
            return None
        from .dropin import driver_of
        from .internals.autotuner import outermost

        return None if (owner := outermost(value)) is None else driver_of(owner).tuner

    def note(self, value: object, inner: Callable[[Any], Any]) -> Any:
        if "triton" not in sys.modules:
            return None
        from .noting import note

        return note(value, inner)

    def rebuild(self, data: Any, inner: Callable[[Any], Any]) -> Any:
        from .noting import rebuild

        return rebuild(data, inner)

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
        from .hooks import Hooks
        from .internals import autotuner, jit
        from .internals.build_key import BuildKey

        kernel = autotuner.layers(problem.fn)[-1]
        if problem.grid is None:
            raise UsageError(f"the Triton kernel {problem.name} needs grid=: a tuple, or a function of its arguments")
        interpreted = jit.is_interpreted(kernel)
        if problem.device.kind == "cpu" and not interpreted:
            raise UsageError(f"{problem.name} needs tensors on a GPU, or TRITON_INTERPRET=1 set before Python starts")
        hooks, build_key = Hooks(problem), BuildKey().get
        _check_names(problem)
        return Program(
            fn=kernel,
            runtime=f"{__package__}.runtime:{'InterpretedRuntime' if interpreted else 'TritonRuntime'}",
            launch=functools.partial(_launch, problem, autotuner.defaults(kernel), hooks, build_key),
            compiled=not interpreted,
            by_address=True,
            note="Triton's interpreter ran the kernel: its times say nothing of a GPU" if interpreted else None,
            warm_up=None if interpreted else functools.partial(_warm_up, build_key),
            **hooks.steps(),
        )


@attrs.frozen
class KeyedLaunch(Launch):
    build_key: tuple[str, str] = attrs.field(kw_only=True)
    hook: int = attrs.field(kw_only=True)
    """Configs with one binary are not the same if their hooks differ."""


def _check_names(problem: Problem) -> None:
    """Refuse at once what every config would fail on."""
    from .internals import jit

    if len(problem.args) > len(problem.parameters):
        raise UsageError(f"{problem.name} takes {len(problem.parameters)} arguments, but got {len(problem.args)}")
    known = {*problem.parameters, *jit.option_names()}
    if unknown := [name for name in (*problem.space.tunables, *problem.kwargs) if name not in known]:
        raise UsageError(
            f"{', '.join(unknown)} is neither a launch option nor a parameter of {problem.name}: "
            f"its parameters are {', '.join(problem.parameters)}"
        )


def _warm_up(build_key: Callable[[], object]) -> None:
    from .internals import jit

    preparing = threading.Thread(target=jit.prepare_for_launch, name="tunefork-warm-up", daemon=True)
    preparing.start()
    with contextlib.suppress(Exception):  # The first launch meets the same error, and reports it.
        build_key()
    preparing.join()


def _launch(
    problem: Problem,
    defaults: Mapping[str, Any],
    hooks: Any,
    build_key: Callable[[], tuple[str, str]],
    config: Mapping[str, Any],
) -> Launch:
    from .internals import autotuner, jit

    added = dict(config)
    for name, rule in autotuner.rules(problem.fn):
        added[name] = rule({**problem.arguments, **added})
    try:
        grid = problem.grid({**defaults, **problem.arguments, **added}) if callable(problem.grid) else problem.grid
    except Exception as error:
        raise Failure("launch_error", f"the grid function raised {type(error).__name__}: {error}") from None
    if not isinstance(grid, tuple | list) or not 1 <= len(grid) <= 3:
        raise ValueError(f"the grid must be a tuple of one to three numbers, not {grid!r}")
    grid = (*map(operator.index, grid), 1, 1)[:3]
    if jit.is_interpreted(kernel := autotuner.layers(problem.fn)[-1]):
        return Launch(added, grid)
    return KeyedLaunch(added, grid, effort=_effort(kernel, config), build_key=build_key(), hook=id(hooks.of(config)))


def _effort(kernel: Any, config: Mapping[str, Any]) -> float:
    """Compile time grows with the elements that each thread handles, as its code is unrolled."""
    from .sources import extents, parse

    sides = extents(parse(kernel))
    sizes = {name: value for name, value in config.items() if type(value) is int and name not in _CONFIG_OPTIONS}
    # A large value is probably a side too, of a tile that a called function or a descriptor makes.
    tile = math.prod(size for name, size in sizes.items() if size >= 16 or (name in sides and size > 0))
    return tile / int(config.get("num_warps") or 4)


def _source(value: Any) -> str:
    return str(getattr(value, "__name__", None) or repr(value).replace("triton.language.", "tl."))
