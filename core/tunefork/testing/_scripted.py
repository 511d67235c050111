"""A provider whose times come from a formula, and the kernels and spaces that the contracts tune with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from .._model.config import Config
from .._model.contracts import Feed
from .._model.device import Device
from .._model.kernel import Kernel
from .._model.problem import Problem
from .._model.result import Findings, Status, Trial
from .._model.space import Space, pow2
from ..kit import Bench, BenchProvider, Failure

SCRIPTED_DEVICE = Device(
    "scripted", "Scripted GPU", processors=128, warp_size=32, shared_bytes=160 << 10, l2_bytes=40 << 20
)

Cost = Callable[..., float | Status]


def tile_cost(BM: int, BN: int, BK: int, num_warps: int, num_stages: int) -> float | Status:
    """Best at 128 x 128 x 64 with 8 warps and 3 stages."""
    if 2 * (BM + BN) * BK * num_stages > (SCRIPTED_DEVICE.shared_bytes or 0):
        return "launch_error"
    ratios = (BM / 128, BN / 128, BK / 64, num_warps / 8, num_stages / 3)
    return 10 + sum(math.log2(ratio) ** 2 for ratio in ratios)


def matmul(M: int, N: int, K: int, **config: Any) -> None:
    """Only its name and its parameters matter."""


MATMUL = Kernel(
    fn=matmul,
    op="matmul",
    space=Space(BM=pow2(32, 256), BN=pow2(32, 256), BK=pow2(32, 128), num_warps=[4, 8], num_stages=[2, 3, 4]),
    shape={"M": 1024, "N": 1024, "K": 1024},
    dtypes=("float16",),
    make_args=lambda shape, dtype, place: tuple(shape.values()),
)


@attrs.frozen
class ScriptedProvider(BenchProvider):
    """Runs nothing. `cost(**config)` gives a time in microseconds, or a failing status."""

    cost: Cost = attrs.field(default=tile_cost, metadata={"help": "a function; the default knows a matmul's tunables"})
    device: Device = attrs.field(default=SCRIPTED_DEVICE, metadata={"help": "what heuristics take the device for"})
    width: int = attrs.field(
        default=1, kw_only=True, metadata={"help": "trials pending at once, of which the newest ends first"}
    )

    def find_device(self, place: str | None) -> Device | None:
        return self.device if place in (None, "cpu", self.device.place) else None

    def place_for(self, device: Device) -> str:
        return "cpu"

    def open(self, problem: Problem, feed: Feed) -> Bench:
        return _ScriptedBench(self.cost)

    def run(self, problem: Problem, feed: Feed) -> Iterator[Trial | Findings]:
        feed.set_width(self.width)
        pending: list[Config] = []
        while True:
            while len(pending) < self.width and (config := feed.take()) is not None:
                pending.append(config)
            if not pending:
                return
            config = pending.pop()
            outcome = self.cost(**config)
            if isinstance(outcome, str):
                yield Trial(config, outcome, error="scripted")
            else:
                yield Trial(config, "ok", outcome)


class _ScriptedBench(Bench):
    """A bench whose every sample is the formula's value, for providers that wrap the scripted one."""

    timer = "scripted"

    def __init__(self, cost: Cost) -> None:
        self._cost = cost

    def sample(self, config: Config, count: int) -> Sequence[float]:
        outcome = self._cost(**config)
        if isinstance(outcome, str):
            raise Failure(outcome, "scripted")
        return [outcome] * count


def anything(*args: Any, **config: Any) -> None:
    """A function for the scripted device."""


def steady_cost(**config: Any) -> float:
    """A time for any config, which is the same in every process."""
    return 1.0 + sum(repr(sorted(config.items(), key=_name)).encode()) % 97


def _name(item: tuple[str, Any]) -> str:
    return item[0]


ODD_SPACES: Mapping[str, Space] = {
    "one config": Space(x=[1]),
    "any values": Space(on=[False, True], name=["a", "b", ""], limit=[None, -1, 0.5], pair=[(1, 2), (2, 1)]),
    "a ragged list": Space.of([{"x": 1}, {"x": 2, "y": "a"}, {"y": "b"}]),
    "constraints": Space(x=range(1, 40), y=range(1, 40)).where(lambda x, y: x * y == 36),
    "vast": Space(x=range(1, 10**9), y=range(1, 10**9), z=pow2(1, 2**30)),
}
