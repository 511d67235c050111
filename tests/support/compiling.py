"""Compiles Triton kernels for an H100 in real workers, as the cuda provider does, but on tensors on the CPU."""

import contextlib
import inspect

import attrs

from support.problems import H100, make_problem
from tunefork import Device, Space, kit
from tunefork_providers.cuda_hardware import CudaHardware
from tunefork_providers.parcel import Parcel
from tunefork_providers.services import Job, obstacle_of
from tunefork_providers.timers import pick_timer


def pack(kernel, args, grid, timer="events"):
    """The job that workers get, and a function from a config to its launch."""
    inner = kernel
    while not inspect.isfunction(inner):
        inner = inner.fn
    problem = make_problem(
        Space(), "triton", fn=kernel, args=args, grid=grid, parameters=tuple(inspect.signature(inner).parameters)
    )
    program = problem.adapter.program(problem)
    parcel = Parcel(attrs.evolve(problem, device=Device("cpu")), program.fn)
    assert obstacle_of(program, parcel) is None
    job = Job.of(program, parcel, pick_timer(timer, CudaHardware)[1])
    return job, lambda **config: parcel.pack(program.launch(config))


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
