"""The contracts for what is tuned: kinds of function, and ready kernels."""

from __future__ import annotations

from typing import Any

import attrs
import pytest

from .._model.contracts import KernelSource
from .._model.device import Device
from .._model.kernel import Kernel
from .._model.problem import Adapter
from .._model.program import Runtime
from .._model.space import space_at
from .._plugins.selection import pick_device
from .._run.describe import describe_call
from .._run.settings import Settings
from .._run.targets import make_call
from .._store.digest import digest
from ..kit import resolve
from ._common import Contract, tune_strictly
from ._scripted import SCRIPTED_DEVICE


class AdapterContract(Contract):
    """The tests that every adapter must pass.

    Give it a fixture `adapter`, a spelling or an instance, and a fixture `kernel` whose function is of its kind.
    """

    _kind = Adapter

    @pytest.fixture
    def make(self, adapter: str | Adapter) -> Any:
        return self._maker(adapter)

    @pytest.fixture
    def device(self) -> Device:
        """What the kernel would be compiled for. Nothing runs on it."""
        return SCRIPTED_DEVICE

    def test_it_claims_its_own_kind_and_passes_over_all_else(self, make: Any, kernel: Kernel) -> None:
        adapter = make()
        assert isinstance(adapter.priority(kernel.fn), int)
        for other in (7, "text", None, object()):
            assert (adapter.priority(other), adapter.identify(other), adapter.reduce(other)) == (None, None, None)

    def test_the_store_can_tell_its_function_and_its_tools(self, make: Any, kernel: Kernel) -> None:
        assert digest(kernel.fn) == digest(kernel.fn)
        assert make().toolchain(kernel.fn) == make().toolchain(kernel.fn)

    def test_its_program_names_a_runtime_and_launches_with_the_config(
        self, make: Any, kernel: Kernel, device: Device
    ) -> None:
        shape, dtype, args = make_call(kernel, None, None, "cpu")
        bound, settings = attrs.evolve(kernel, device=device), Settings(store=False)
        problem = attrs.evolve(describe_call(bound, args, {}, settings, shape=shape, dtype=dtype), adapter=make())
        program, config = problem.adapter.program(problem), next(iter(problem.space))
        assert issubclass(resolve(program.runtime), Runtime)
        assert config.items() <= program.launch(config).kwargs.items()
        # A tunable such as `sizes[0]` is one item of a list, which the snippet may give whole.
        assert all(name.partition("[")[0] in problem.adapter.snippet(config) for name in config)


class KernelContract(Contract):
    """The tests that every kernel source must pass.

    Give it a fixture `source`: the spelling or an instance of a `KernelSource`. It is tuned on the best device.
    """

    _kind = KernelSource

    @pytest.fixture
    def make(self, source: str | KernelSource) -> Any:
        return self._maker(source)

    @pytest.fixture
    def shape(self) -> dict[str, int] | None:
        """A shape to tune in place of the default, if that is slow."""
        return None

    def test_its_default_is_in_its_space(self, make: Any) -> None:
        kernel = make().build(pick_device(None, None))
        space = space_at(kernel.space, kernel.shape)
        default = kernel.default(kernel.shape) if callable(kernel.default) else kernel.default
        assert default is None or default in space

    def test_its_first_config_works_and_matches_its_reference(self, make: Any, shape: Any) -> None:
        result = tune_strictly(make(), shape=shape, strategy="exhaustive", max_trials=1)
        assert (result.checked == "reference") == (make().build(result.device).reference is not None)
