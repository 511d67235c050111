"""Prepares a Helion kernel for workers: as one Triton launch where that is all that it does, and else as an op."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from typing import Any

import attrs
import triton

from tunefork import Adapter, Config, Launch, Problem, Program, Space, UsageError, kit, lookup

from ._internals import Binding
from .dry_run import DryRuns, KernelLaunch, MoreThanALaunch, layout_of
from .runtime import SourceLaunch, SourceRuntime, globals_read

_SOURCE_RUNTIME = f"{SourceRuntime.__module__}:{SourceRuntime.__name__}"
_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.comprehension)
# Triton's `run` takes these itself, so a kernel's parameter of such a name cannot be given by name.
_RESERVED = {"self", "grid", "warmup", "debug"}


def program_for(problem: Problem) -> Program:
    if problem.grid is not None:
        raise UsageError(f"Helion works out the grid of {problem.name}: leave out grid=")
    if problem.device.kind == "cpu" and not triton.knobs.runtime.interpret:
        raise UsageError(f"{problem.name} needs tensors on a GPU, or TRITON_INTERPRET=1 set before Python starts")
    code = _Code(problem)
    try:
        return _Launches(problem, code).program()
    except MoreThanALaunch as reason:
        return Program(
            fn=code.globals,
            runtime=_SOURCE_RUNTIME,
            launch=lambda config: SourceLaunch(config, source=code.source(config), entry=problem.fn.name),
            precision="tfloat32" if problem.device.kind == "cuda" else None,
            note=f"the kernel ran whole, in a worker with PyTorch, as {reason}",
        )


class _Code:
    """The generated code of one problem's configs. `first` is a config whose code stands for that of the others."""

    def __init__(self, problem: Problem) -> None:
        try:
            self.args = problem.fn.normalize_args(*problem.args, **problem.kwargs)
        except TypeError as error:
            raise UsageError(f"{problem.name} cannot take these arguments: {error}") from None
        self.binding = Binding.of(problem.fn, self.args)
        if reason := self.binding.obstacle:
            raise UsageError(f"only Helion can tune {problem.name}, as {reason}")
        self._sources: dict[Config, str] = {}
        self.first = self._first_with_code(problem)
        self.first_source = self._sources[self.first]
        self.globals = globals_read(self.first_source, self.binding.users_modules())

    def source(self, config: Mapping[str, Any]) -> str:
        if objection := self.binding.objection(config):
            raise kit.Failure("rejected", objection)
        try:
            return self._sources.get(Config(config)) or self.binding.source(config)
        except Exception as error:
            raise kit.Failure.of("compile_error", error) from None

    def _first_with_code(self, problem: Problem) -> Config:
        for config in filter(None, [problem.default, self.binding.default(), self.binding.plain()]):
            try:
                self._sources[config] = self.binding.source(config)
            except Exception as error:
                failure = kit.Failure.of("compile_error", error)
            else:
                return config
        raise UsageError(f"Helion cannot generate the default config of {problem.name}: {failure}")


class _Launches:
    """Turns each config into the launch of its Triton kernel. Making one raises `MoreThanALaunch` if that won't do."""

    def __init__(self, problem: Problem, code: _Code) -> None:
        if callable(problem.check) or problem.outputs is not None:
            raise MoreThanALaunch("its check is about what it returns")
        if _may_branch_on_config(problem.fn, code.first_source):
            raise MoreThanALaunch("its host code may branch on the config")
        self._problem, self._code, self._dry_runs = problem, code, DryRuns(code.args, problem.device.place)
        try:
            self._first = self._dry_run(code.first_source)
        except MoreThanALaunch:
            raise
        except Exception as error:  # If the config is to blame, its trial says so.
            raise MoreThanALaunch(f"its dry run raised {kit.Failure.of('launch_error', error)}") from None
        # What a reference returns is looked for among the arrays that a launch writes.
        if problem.reference is not None and not self._dry_runs.returns_only_outputs:
            raise MoreThanALaunch("it returns more than it allocates, and has a reference")
        self._programs: dict[str, Program] = {}
        """Those of Triton's adapter. Configs that differ only in launch options share one, and so its front end."""
        self._is_interpreted = bool(triton.knobs.runtime.interpret)

    def program(self) -> Program:
        outputs, filled = self._dry_runs.outputs, tuple(self._dry_runs.filled)
        if self._is_interpreted:
            program = Program(
                fn=self._code.globals,
                runtime=_SOURCE_RUNTIME,
                writes_only_arguments=True,
                note="Triton's interpreter ran the kernel: its times say nothing of a GPU",
            )
        else:
            first = self._lowering(self._first, self._code.first_source)[0]
            note = "the times leave out the filling of outputs, which is the same for every config" if filled else None
            program = Program(fn=first.fn, runtime=first.runtime, compiled=True, warm_up=first.warm_up, note=note)
        return attrs.evolve(
            program, launch=self._launch, self_contained=True, by_address=True, buffers=lambda: outputs, zeroed=filled
        )

    def _launch(self, config: Mapping[str, Any]) -> Launch:
        source = self._code.source(config)
        try:
            launch = self._first if source == self._code.first_source else self._dry_run(source)
            if self._is_interpreted:
                call = (launch.args, launch.options)
                return SourceLaunch(config, launch.grid, call=call, source=source, entry=launch.kernel.__name__)
            program, values = self._lowering(launch, source)
        except MoreThanALaunch as reason:
            raise kit.Failure("rejected", f"unlike the default config, it is more than one launch: {reason}") from None
        # Triton's adapter would take run-time sizes for the sides of tiles, and misjudge the effort.
        return attrs.evolve(program.launch(values), kwargs=config, effort=0.0)

    def _dry_run(self, source: str) -> KernelLaunch:
        return self._dry_runs.launch_of(getattr(self._code.binding.load(source), self._problem.fn.name))

    def _lowering(self, launch: KernelLaunch, source: str) -> tuple[Program, Config]:
        """A program of Triton's adapter, and a config for it. That has the numbers, so that the digest has them."""
        names, adapter = tuple(launch.kernel.arg_names), lookup(Adapter, "triton")
        if clashes := {*names} & {*_RESERVED, *launch.options}:
            raise MoreThanALaunch(f"it has an argument named {min(clashes)}")
        arguments = dict(zip(names, launch.args, strict=True))
        numbers = {name: value for name, value in arguments.items() if isinstance(value, int | float)}
        config = Config({**numbers, **launch.options})
        others = {name: value for name, value in arguments.items() if name not in numbers}
        device_code = source.rpartition(f"\ndef {self._problem.fn.name}(")[0] or source
        if (key := repr((device_code, launch.kernel.__name__, launch.grid, layout_of(others)))) not in self._programs:
            problem = attrs.evolve(
                self._problem,
                fn=launch.kernel,
                adapter=adapter,
                space=Space(**{name: [value] for name, value in config.items()}),
                args=(),
                kwargs=others,
                parameters=names,
                grid=launch.grid,
                default=None,
            )
            self._programs[key] = adapter.program(problem)
        return self._programs[key], config


def _may_branch_on_config(kernel: Any, source: str) -> bool:
    """Whether another config's host code may do other work. Only these two calls show it a tunable's value."""
    if not any(call in inspect.getsource(kernel.fn) for call in ("register_tunable", "register_block_size")):
        return False
    host = next(each for each in ast.parse(source).body if getattr(each, "name", None) == kernel.name)
    return any(isinstance(node, _BRANCHES) for node in ast.walk(host))
