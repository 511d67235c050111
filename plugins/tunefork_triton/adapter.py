"""The half of the adapter that runs in the caller's process. It imports Triton only once it meets a kernel."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Adapter, Config, Diagnosis, Problem, Program, UsageError
from tunefork.kit import Binaries, BundledEntry, Tuner

from .doctor import require_supported, triton_in_use
from .ops.watcher import is_dry_run

_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@attrs.frozen
class TritonAdapter(Adapter):
    """Kernels made by triton.jit, also under triton.heuristics and triton.autotune."""

    host = "triton"
    launch_watcher = f"{__package__}.ops.watcher:TritonWatcher"

    def priority(self, fn: Any) -> int | None:
        if not triton_in_use():
            if type(fn).__module__.startswith("triton."):
                require_supported()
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

    def constants(self, fn: Any) -> set[str]:
        from .internals.autotuner import constexprs

        return constexprs(fn)

    def dependencies(self, problem: Problem) -> list[object]:
        """The rules of its `triton.heuristics`, and the user's timer where that is in use."""
        from .internals import autotuner

        rules = [rule for _, rule in autotuner.rules(problem.fn)]
        owner = autotuner.outermost(problem.fn)
        is_timed_by_user = owner is not None and (problem.timer or "").startswith("user")
        return [*rules, *(autotuner.own_timers(owner) if is_timed_by_user else ())]

    def is_idle(self, problem: Problem) -> bool:
        from .hooks.grids import Grid

        with contextlib.suppress(Exception):  # A search meets the same error.
            return 0 in Grid(problem).evaluate(next(iter(problem.space)), problem.arguments)[1]
        return False

    def place(self, fn: Any) -> str:
        """A kernel that is given only addresses runs on the current card, as Triton would launch it."""
        from .internals import autotuner, jit

        torch = sys.modules.get("torch")
        if torch is None or not torch.cuda.is_initialized() or jit.is_interpreted(autotuner.layers(fn)[-1]):
            return "cpu"
        return f"cuda:{torch.cuda.current_device()}"

    def toolchain(self, fn: Any) -> str:
        from .internals import autotuner, jit

        version = f"triton {sys.modules['triton'].__version__}"
        return f"{version}, interpreter" if jit.is_interpreted(autotuner.layers(fn)[-1]) else version

    def identify(self, value: object) -> object | None:
        if "triton.language" not in sys.modules or not triton_in_use():
            return None
        from .autotune.tuner import Winner
        from .sources import identify

        return [value.choice.config] if isinstance(value, Winner) else identify(value)

    def adopt(self, package: bytes) -> None:
        from .internals.cache import cache_archive

        cache_archive.unpack(package)

    def diagnose(self) -> Iterable[Diagnosis]:
        from .doctor import diagnose_toolchain

        return diagnose_toolchain()

    def autotune(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        from .autotune import dropin, torch_compile

        torch_compile.watch()
        return dropin.decorate(fn, configs, options, settings)

    def install(self) -> None:
        require_supported()
        from .autotune import dropin, torch_compile
        from .internals import autotuner

        autotuner.take_over(dropin.run, dropin.with_grid, dropin.bench)
        torch_compile.watch()

    def take_over_launches(self) -> None:
        require_supported()
        from .plain import interception

        interception.take_over()

    def launch_tuner(self, value: object) -> Tuner | None:
        if self.priority(value) is None:
            return None
        from .plain.interception import tuner_of

        return tuner_of(value)

    def why_untunable(self, values: Sequence[Any]) -> str | None:
        if is_dry_run():
            return "it is part of a dry run"
        # Under a sanitizer or a profiler, neither times nor answers are the kernel's own.
        mode = getattr(sys.modules["triton"].knobs.compilation, "instrumentation_mode", "") if triton_in_use() else ""
        return f"Triton's instrumentation mode is {mode!r}" if mode else None

    def loaded_kernels(self) -> Mapping[str, tuple[str, str | None]]:
        if not triton_in_use():
            return {}
        from .plain.census import loaded_kernels

        return loaded_kernels()

    def collect_binaries(self, keep: Callable[[str, BundledEntry], None]) -> None:
        require_supported()
        from .internals.cache import binaries

        binaries.collect(keep)

    def serve_binaries(self, binaries: Binaries, strict: bool) -> None:
        require_supported()
        from .internals.cache.binaries import serve

        serve(binaries, strict)

    def rebuild_launch(self, digest: str, data: Any) -> Any:
        from .last_launches import LastLaunch

        return LastLaunch.find(digest, data)

    def tuner(self, value: object) -> Tuner | None:
        if self.priority(value) is None:
            return None
        from .autotune.driver import driver_of
        from .autotune.dropin import follow_override
        from .internals.autotuner import outermost

        if (owner := outermost(value)) is None:
            return None
        follow_override(owner)
        return driver_of(owner).tuner

    def note(self, value: object, inner: Callable[[Any], Any]) -> Any:
        if not triton_in_use():
            return None
        from .record import note

        return note(value, inner)

    def rebuild(self, data: Any, inner: Callable[[Any], Any]) -> Any:
        from .record import rebuild

        return rebuild(data, inner)

    def snippet(self, config: Config) -> str:
        values = {name: value for name, value in config.items() if name not in _CONFIG_OPTIONS}
        options = "".join(f", {name}={config[name]!r}" for name in _CONFIG_OPTIONS if name in config)
        if (hook := getattr(config.origin, "pre_hook", None)) is not None:
            # Without its hook a config may give a wrong answer. One with no name must raise until it is filled in.
            name = getattr(hook, "__name__", "")
            options += f", pre_hook={name if name.isidentifier() else 'YOUR_PRE_HOOK'}"
        return (
            f"triton.Config({{{', '.join(f'{name!r}: {_source(value)}' for name, value in values.items())}}}{options})"
        )

    def environment_for_copies(self) -> Mapping[str, str]:
        from .private_cache import environment

        return environment()

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        if not triton_in_use():
            return None
        from .pickling import reduce

        return reduce(value)

    def program(self, problem: Problem) -> Program:
        from .hooks.steps import Hooks
        from .internals import autotuner, jit
        from .last_launches import LastLaunch
        from .launches import Launches
        from .sources import makes_pointers

        if isinstance(problem.fn, LastLaunch):
            return problem.fn.program(problem.device)
        kernel = autotuner.layers(problem.fn)[-1]
        if problem.grid is None:
            raise UsageError(f"the Triton kernel {problem.name} needs grid=: a tuple, or a function of its arguments")
        interpreted = jit.is_interpreted(kernel)
        if problem.device.kind == "cpu" and not interpreted:
            raise UsageError(f"{problem.name} needs tensors on a GPU, or TRITON_INTERPRET=1 set before Python starts")
        _refuse_unknown_names(problem)
        hooks = Hooks(problem)
        launches = Launches(problem, hooks)
        return Program(
            # Workers never see a compiled kernel's Python. Its text only tells it from other kernels.
            fn=kernel if interpreted else kernel.src,
            runtime=f"{__package__}.runtime:{'InterpretedRuntime' if interpreted else 'TritonRuntime'}",
            launch=launches.launch,
            launch_on=launches.launch_on,
            outline=None if interpreted else launches.outline,
            compiled=not interpreted,
            self_contained=not interpreted,
            by_address=True,
            writes=None if interpreted else launches.writes,
            effort=None if interpreted else launches.effort,
            makes_pointers=makes_pointers(kernel),
            note="Triton's interpreter ran the kernel: its times say nothing of a GPU" if interpreted else None,
            warm_up=None if interpreted else launches.warm_up,
            **hooks.steps(),
        )


def _refuse_unknown_names(problem: Problem) -> None:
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


def _source(value: Any) -> str:
    return str(getattr(value, "__name__", None) or repr(value).replace("triton.language.", "tl."))
