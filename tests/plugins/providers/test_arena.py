import contextlib

import pytest
import torch

import tunefork
from support.problems import make_problem
from tunefork_providers.arena import Arena
from tunefork_providers.cpu_hardware import CpuHardware
from tunefork_providers.parcel import Parcel


@pytest.mark.parametrize(("size", "pages"), [(1, 1), (2 << 20, 2), (5_000_001, 3)])
def test_the_shared_allocation_is_made_of_whole_large_pages(size, pages):
    asked = []

    class Watched(CpuHardware):
        def allocate(self, size):
            asked.append(size)
            return super().allocate(size)

    problem = make_problem(device=tunefork.Device("cpu", "any"), args=(torch.zeros(size, dtype=torch.uint8),))
    with contextlib.closing(Arena(Watched, problem.device, Parcel(problem, len), {})):
        assert asked == [pages * (2 << 20)]
