"""Launches a kernel that has been launched alike before, with one lookup in place of Triton's three layers.

Triton's own binder says how the arguments specialise, so a change of dtype or alignment never meets a wrong binary.
The commonest calls take a generated launch, which is quicker still.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import triton
from triton import knobs
from triton.runtime import driver
from triton.runtime.jit import create_function_from_signature

from tunefork.kit import Monitor, slices

from .autotuner import layers
from .launch_codegen import GeneratedLaunch, Pattern, pattern_of

Extra = Callable[[Sequence[Any], Mapping[str, Any]], Mapping[str, Any]]

_JIT = triton.JITFunction
_JIT_RUN = _JIT.run
_RUNTIME = knobs.runtime
# A call passes through all the generated launches that are not its own.
_MAX_GENERATED = 2
# Triton 3.4 tells the constants 1, 1.0 and True apart, and later ones do not.
BY_TEXT = triton.__version__.startswith("3.4.")
# Triton reads these at each launch, and compiles anew when one changes.
_SWITCHES = [("runtime", "debug"), ("runtime", "add_stages_inspection_hook")]
_SWITCHES += [("compilation", "instrumentation_mode"), ("compilation", "fpsan_homomorphic_casts")]
switches = operator.attrgetter(
    *(f"{group}.{name}" for group, name in _SWITCHES if hasattr(getattr(knobs, group), name))
)


@attrs.define
class KernelState:
    """What Triton's own launch of one binary depends on, beside the arguments."""

    kernel: Any
    debug: Any
    caches: Any
    witness: tuple[Any, Any]
    """An entry of Triton's own cache of binaries, which is gone once that was cleared."""
    constants: list[tuple[str, Any, dict[str, Any]]]

    @classmethod
    def of(cls, kernel: Any, device: int, binary: Any) -> KernelState:
        caches = kernel.device_caches[device]
        witness = next((entry for entry in list(caches[0].items()) if entry[1] is binary), (None, binary))
        constants = [(name, scope.get(name), scope) for (name, _), (_, scope) in kernel.used_global_vals.items()]
        return cls(kernel, kernel.debug, caches, witness, constants)

    def holds(self, device: int) -> bool:
        """Whether nothing has changed that would make that launch do anything else."""
        kernel = self.kernel
        return bool(
            not slices.wanted  # The long way gives the background its time.
            and kernel.device_caches[device] is self.caches
            and self.caches[0].get(self.witness[0]) is self.witness[1]
            and kernel.debug is self.debug
            and _JIT.run is _JIT_RUN
            and not kernel.pre_run_hooks
            and not getattr(hook := _RUNTIME.launch_enter_hook, "calls", hook)
            and not getattr(hook := _RUNTIME.launch_exit_hook, "calls", hook)
            and (not self.constants or _unchanged(self.constants))
        )


def can_skip_run(kernel: Any, binary: Any) -> bool:
    """Whether calling the binary's launcher does all that the kernel's `run` would."""
    return (
        isinstance(binary, triton.compiler.CompiledKernel)
        and not any(each.kind is each.VAR_POSITIONAL for each in kernel.signature.parameters.values())
        and getattr(kernel.run, "__func__", None) is _JIT_RUN
        and getattr(_RUNTIME, "add_stages_inspection_hook", None) is None
    )


@attrs.define
class _Route:
    """What calls with one key and one specialisation have in common."""

    tuner: Any
    kernel_state: KernelState
    key: tuple[Any, ...] | None
    config: Any
    configs: Any
    count: int
    state: dict[str, Any]
    """The config's attributes."""
    values: dict[str, Any]
    """Every parameter in order, with the config's values."""
    extra: Extra | None
    binaries: dict[tuple[Any, ...], tuple[Any, Callable[..., object], tuple[Any, ...]]] = attrs.Factory(dict)
    """By the extra values: the binary, its launcher, and what that takes between the stream and the arguments."""

    def holds(self, device: int) -> bool:
        """Whether nothing has changed that would make Triton's own launch do anything else."""
        tuner, config = self.tuner, self.config
        return bool(
            (configs := tuner.configs) is self.configs
            and len(configs) == self.count
            and (configs[0] if self.key is None else tuner.cache.get(self.key)) is config
            and config.__dict__ == self.state
            and self.kernel_state.holds(device)
        )


@attrs.define
class _MonitoredRoute(_Route):
    """The route of a winner whose real times are sampled, which is done on the long way."""

    monitor: Monitor = attrs.field(kw_only=True)

    def holds(self, device: int) -> bool:
        return not self.monitor.is_due() and _Route.holds(self, device)


class LaunchCache:
    """The launches that one autotuner has made, kept so that the next like them skips Triton's Python.

    `long_way` makes any other launch.
    """

    def __init__(self, tuner: Any, long_way: Callable[[tuple[Any, ...], dict[str, Any], dict[str, Any]], Any]) -> None:
        self._tuner, self._kernel, self._long_way = tuner, layers(tuner)[-1], long_way
        self._routes: dict[tuple[Any, ...], _Route] = {}
        # The parameters that configs and heuristics fill in. They are known only once the route is.
        self._filled: set[str] = set()
        self._bind: Any = None
        self._positional = 0
        """How many arguments come before the first of those."""
        self._key_values: Callable[[Any], Any] = type
        self._generated: dict[Pattern, GeneratedLaunch] = {}
        self.launch: Callable[..., Any] = self._launch_by_binder
        """`kernel[grid](...)`, with the grid first. It tries generated launches, the binder, then the long way."""

    def _launch_by_binder(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        route = None
        if self._routes and len(args) <= self._positional:
            active = driver.active
            device = active.get_current_device()
            try:
                bound, traits, options = self._bind(*args, **kwargs)
                traits = [str(traits)] if BY_TEXT else traits
                route = self._routes.get((device, switches(knobs), self._key_values(bound), *traits, *options.items()))
            except TypeError:  # A wrong call, or a constant with no hash.
                pass
        if route is not None and route.holds(device):
            bound = route.values | bound
            if route.extra is None:
                found = route.binaries.get(())
            else:
                bound.update(extra := route.extra(args, kwargs))
                found = route.binaries.get(_typed(extra))
            if found is not None:
                self._tuner.best_config = route.config
                if callable(grid):
                    grid = grid(bound)
                size, stream = len(grid), active.get_current_stream(device)
                x, y, z = grid[0], grid[1] if size > 1 else 1, grid[2] if size > 2 else 1
                binary, launcher, fixed = found
                launcher(x, y, z, stream, *fixed, *bound.values())
                return binary
        return self._long_way(args, kwargs, {"grid": grid, "warmup": False})

    def remember(
        self,
        call: tuple[Sequence[Any], Mapping[str, Any]],
        key: tuple[Any, ...] | None,
        config: Any,
        extra: Extra | None,
        binary: Any,
        monitor: Monitor | None = None,
    ) -> None:
        """Keep a launch that went the long way. `extra` gives the arguments that are worked out for each call."""
        tuner, kernel = self._tuner, self._kernel
        # A hook may change how the arguments specialise.
        if config.pre_hook is not None or not can_skip_run(kernel, binary):
            return
        args, kwargs = call
        added, values = dict(extra(args, kwargs)) if extra else {}, config.all_kwargs()
        # A binary is found by the extra values, so they must be few: constants, not run-time numbers or tensors.
        if added.keys() - {each.name for each in kernel.params if each.is_constexpr}:
            return
        device = driver.active.get_current_device()
        caches = kernel.device_caches[device]
        self._leave_out([*values, *added], caches[-2])
        try:
            bound, traits, options = self._bind(*args, **kwargs)
            traits = [str(traits)] if BY_TEXT else traits
            place = (device, switches(knobs), self._key_values(bound), *traits, *options.items())
            route = self._routes.get(place)
            hash(_typed(added))
        except TypeError:
            return
        # In another call, such a parameter is a config's. In this one it must not be.
        if len(args) > self._positional or self._filled & options.keys():
            return
        kind = _Route if monitor is None else functools.partial(_MonitoredRoute, monitor=monitor)
        fresh = kind(
            tuner=tuner,
            kernel_state=KernelState.of(kernel, device, binary),
            key=key,
            config=config,
            configs=tuner.configs,
            count=len(tuner.configs),
            state={**vars(config), "kwargs": dict(config.kwargs)},
            values={name: values.get(name, each.default) for name, each in kernel.signature.parameters.items()},
            extra=extra,
        )
        if route is not None and route.config is config and _Route.holds(route, device):
            fresh.binaries.update(route.binaries)
        fresh.binaries[_typed(added)] = (binary, *launcher_of(binary))
        self._routes[place] = fresh
        if (
            extra is None
            and binary.metadata.target.backend == "cuda"
            and (generated := self._generated_for(args, kwargs))
        ):
            generated.add(device, args, kwargs, (fresh, *fresh.binaries[()]))

    def _generated_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> GeneratedLaunch | None:
        if (pattern := pattern_of(self._kernel, self._tuner.keys, args, kwargs)) is None:
            return None
        if pattern not in self._generated and len(self._generated) < _MAX_GENERATED:
            scope = {"driver": driver, "knobs": knobs, "switches": switches, "tuner": self._tuner}
            self._generated[pattern] = GeneratedLaunch(
                pattern, self._kernel.arg_names, {**scope, "otherwise": self.launch}
            )
            self.launch = self._generated[pattern].launch
        return self._generated.get(pattern)

    def _leave_out(self, names: Iterable[str], backend: Any) -> None:
        """Have Triton make a binder for the other parameters alone."""
        kernel = self._kernel
        filled = self._filled | {name for name in names if name in kernel.arg_names}
        if filled != self._filled or self._bind is None:
            rest = [each for each in kernel.params if each.name not in filled]
            self._routes, self._filled = {}, filled
            signature = kernel.signature.replace(parameters=[kernel.signature.parameters[each.name] for each in rest])
            self._bind = create_function_from_signature(signature, rest, backend)
            self._positional = min((each.num for each in kernel.params if each.name in filled), default=len(rest))
        if keys := [name for name in self._tuner.keys if name in kernel.arg_names and name not in filled]:
            self._key_values = operator.itemgetter(*keys)
        else:
            self._key_values = type


def _unchanged(constants: Iterable[tuple[str, Any, dict[str, Any]]]) -> bool:
    return all(scope.get(name) is value for name, value, scope in constants)


def launcher_of(binary: Any) -> tuple[Callable[..., object], tuple[Any, ...]]:
    """The C function behind a binary's launcher, where the Python around that only adds constant arguments."""
    launcher, fixed = binary.run, (binary.function, binary.packed_metadata, None, None, None)
    scratch = (getattr(binary.metadata, f"{kind}_scratch_size", 0) for kind in ("global", "profile"))
    if type(launcher).__name__ != "CudaLauncher" or any(scratch) or getattr(launcher, "gsan_enabled", False):
        return launcher, fixed
    # What it adds differs between versions, so a copy is made to show it.
    passed: list[Any] = []
    spy, mark = copy.copy(launcher), object()
    spy.launch = lambda *args: passed.extend(args)
    spy(2, 3, 4, 5, *fixed, mark)
    if passed[:4] != [2, 3, 4, 5] or passed[-1] not in (mark, (mark,)):
        return launcher, fixed
    launch, constants = launcher.launch, tuple(passed[4:-1])
    if passed[-1] is mark:
        return launch, constants
    # Newer ones take the kernel's arguments as one tuple.
    return lambda x, y, z, stream, *args: launch(x, y, z, stream, *constants, args), ()


def _typed(values: Mapping[str, Any]) -> tuple[Any, ...]:
    return (*values.values(), *map(type, values.values()))
