"""Makes the kernel's call for a case, with the same arguments every time, and finds the configs that it allows."""

from __future__ import annotations

import contextlib
import math
import random
import sys
from collections.abc import Iterator

import attrs

from ..._errors import UsageError, describe
from ..._model.arrays import find_arrays
from ..._model.config import Config
from ..._model.device import Device
from ..._model.kernel import Kernel
from ..._model.space import Space
from ..._online.tuner import Tuner
from ..._run.plan import Plan
from ..._run.settings import Settings
from ..._run.tune import plan_at_shape
from ..._text import short_hash
from .shapes import Case


class Refused(Exception):
    """A case cannot be checked, through no fault of any one config. The message says why."""


@attrs.frozen(eq=False)
class CaseCall:
    """The call for one case. It holds the arguments, so it is dropped before the next is made."""

    plan: Plan
    space: Space
    """What the kernel's pruner leaves of its space."""
    default: Config | None
    """The kernel's default config, unless this case rules it out."""
    is_fixed: bool
    """Whether every case has these same configs."""

    @property
    def votes(self) -> bool:
        return self.plan.problem.reference is None

    def allows(self, config: Config) -> bool:
        return config in self.space or config == self.default

    @property
    def elements(self) -> int:
        return sum(math.prod(array.shape) for array in find_arrays(self.plan.as_given.args))


@attrs.frozen(eq=False)
class Calls:
    """Makes one kernel's calls for the length of a run."""

    kernel: Kernel
    device: Device
    settings: Settings

    def at(self, case: Case) -> CaseCall:
        """Raises `Refused` if `make_args`, the space or the pruner will not have the case."""
        try:
            plan = self._plan(case)
            space = self._pruned(plan)
        except Exception as error:
            cause = error.__cause__
            if isinstance(error, UsageError) and cause and str(error).startswith("cannot make the arguments"):
                raise Refused(f"make_args refuses it: {describe(cause)}") from error
            raise Refused(f"the kernel refuses it: {describe(error)}") from error
        default = plan.problem.default
        is_fixed = space is plan.problem.space and not (self.kernel.space is None or callable(self.kernel.space))
        return CaseCall(plan, space, default if is_fixed or default in space else None, is_fixed)

    def growth(self, case: Case, elements: int, name: str) -> int:
        """The power by which the arguments, which have so many `elements` at this case, grow with one size."""
        size = case.shape[name]
        other = size // 2 or 2
        try:
            ratio = self.at(case.resized({name: other})).elements / elements
            return max(1, round(math.log(ratio) / math.log(other / size)))
        except (Refused, ZeroDivisionError, ValueError):
            return 1

    def _plan(self, case: Case) -> Plan:
        seed = int(short_hash(f"{self.settings.seed} {sorted(case.sizes)}"), 16) % 2**32
        while True:
            loaded = _libraries()
            with _seeded(seed, self.device):
                plan = plan_at_shape(self.kernel, self.device, self.settings, case.shape, case.dtype, {})
            # A library that `make_args` was the first to import has drawn from an unseeded generator.
            if _libraries() == loaded:
                return plan

    def _pruned(self, plan: Plan) -> Space:
        """An autotuned kernel's own configs come pruned. A space that is given beside them does not."""
        problem = plan.as_given
        tuner = problem.adapter.tuner(problem.fn)
        if self.kernel.space is None or not isinstance(tuner, Tuner):
            return problem.space
        return tuner.pruned(problem.space, problem.args, problem.kwargs, problem.grid)


def _libraries() -> set[str]:
    return {"numpy", "torch"} & sys.modules.keys()


@contextlib.contextmanager
def _seeded(seed: int, device: Device) -> Iterator[None]:
    """Seed the global generators of `random`, NumPy and PyTorch, and then put them back as they were."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if (numpy := sys.modules.get("numpy")) is not None:
            stack.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed)
        if (torch := sys.modules.get("torch")) is not None:
            if device.place.startswith("cuda") and torch.cuda.is_available():
                torch.cuda.init()
            cards = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
            for generator in (torch.default_generator, *cards):
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield
