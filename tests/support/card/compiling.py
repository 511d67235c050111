"""Compiles Triton kernels for an H100 in real workers, as the cuda provider does, but on tensors on the CPU."""

import contextlib
import inspect

import attrs

from support.problems import H100, make_problem
from tunefork import Device, Space, kit
from tunefork_kit.arguments.packed_call import PackedCall
from tunefork_kit.isolated.in_worker import Job, obstacle_of
from tunefork_kit.measure.timers import pick_timer
from tunefork_providers.cuda.hardware import CudaHardware


def pack(kernel, args, grid, timer="events"):
    """The job that workers get, and a function from a config to its launch."""
    inner = kernel
    while not inspect.isfunction(inner):
        inner = inner.fn
    problem = make_problem(
        Space(), "triton", fn=kernel, args=args, grid=grid, parameters=tuple(inspect.signature(inner).parameters)
    )
    program = problem.adapter.program(problem)
    packed_call = PackedCall(attrs.evolve(problem, device=Device("cpu")), program.fn, program.by_address)
    assert obstacle_of(program, packed_call) is None
    job = Job.of(program, packed_call, pick_timer(timer, CudaHardware)[1])
    return job, lambda **config: packed_call.pack(program.launch(config))


@contextlib.contextmanager
def compiler(kernel, args, grid=(1,)):
    """Yields a function from a config to its binary, with the worker as its `worker` attribute."""
    job, launch = pack(kernel, args, grid)
    with contextlib.closing(
        kit.Worker("support.services:InspectableCompiler", H100, job, preload=[f"{job.runtime}.preload"])
    ) as worker:

        def compile_config(**config):
            return worker.call("compile", launch(**config), timeout_s=120)

        compile_config.worker = worker
        yield compile_config
