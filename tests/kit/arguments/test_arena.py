import contextlib

import pytest
import torch

import tunefork
from support.problems import make_problem
from tunefork_kit.arguments.arena import Arena
from tunefork_kit.arguments.packed_call import PackedCall
from tunefork_providers.cpu.hardware import CpuHardware


@pytest.mark.parametrize(("size", "pages"), [(1, 1), (2 << 20, 2), (5_000_001, 3)])
def test_the_shared_allocation_is_made_of_whole_large_pages(size, pages):
    asked = []

    class Watched(CpuHardware):
        def allocate(self, size):
            asked.append(size)
            return super().allocate(size)

    problem = make_problem(device=tunefork.Device("cpu", "any"), args=(torch.zeros(size, dtype=torch.uint8),))
    with contextlib.closing(Arena(Watched, problem.device, PackedCall(problem, len), {})):
        assert asked == [pages * (2 << 20)]
