"""A scripted card for ops: kernels are really compiled and loaded, and Triton's interpreter then does their work.

Use it in a child process that has the scripted libcuda.
"""

import importlib
import os
import time

import attrs

import tunefork
from support.card.scripted_card import CARD, ScriptedCard, plug_in, use_scripted_driver
from support.lending import LendingCpu
from tunefork_providers.cpu.hardware import CpuHardware


class OpHardware(CpuHardware):
    timers = ("events", "clock")

    def __init__(self, device, with_torch):
        super().__init__(device, with_torch)
        if tunefork.kit.in_worker() and with_torch:
            tunefork.Device.place = "cpu"
            _launch_by_interpreter()

    @classmethod
    def identity(cls, device):
        return f"scripted-{os.environ['SCRIPTED_CARD']}"

    def synchronize(self):
        if os.environ.get("SCRIPTED_CAPTURE"):
            raise tunefork.kit.Failure("crash", "operation not permitted when stream is capturing")

    def spans_us(self, prepare, count):
        if count > 1:
            with open(f"{os.environ['DRIVER_LOG']}.leads", "a") as log:
                print(int(self.lead_us), file=log)
        return super().spans_us(prepare, count)

    def spans_off_stream(self, prepare, captured):
        with open(f"{os.environ['DRIVER_LOG']}.probes", "w") as log:
            print(int(self.lead_us), file=log)

    def free_bytes(self):
        return int(os.environ.get("SCRIPTED_FREE_BYTES", 64 << 30))


class LendingOpHardware(LendingCpu, OpHardware):
    pass


@attrs.frozen(kw_only=True)
class OpCard(ScriptedCard):
    hardware: str = f"{__name__}:OpHardware"
    workers: int = 2


def plug_in_for_ops():
    plug_in()
    os.environ["SCRIPTED_CARD"] = str(os.getpid())
    tunefork._run.plan.pick_provider = lambda device: ("scripted", OpCard())
    return CARD


def _launch_by_interpreter():
    import triton

    interpreter = importlib.import_module("triton.runtime.interpreter")
    driver = use_scripted_driver()
    interpreted = {}

    def interpret(kernel):
        return interpreted.setdefault(kernel.fn, interpreter.InterpretedFunction(kernel.fn))

    class Launcher(driver.launcher_cls):
        def __init__(self, source, metadata):
            super().__init__(source, metadata)
            self.kernel = source.fn

        def __call__(self, *parts):
            if not os.environ.get("SCRIPTED_IDLE"):
                interpret(self.kernel)[parts[:3]](*parts[9:])

    def note_compile(src, cache_hit, **_):
        if not cache_hit:
            with open(f"{os.environ['DRIVER_LOG']}.compiles", "a") as log:
                print(src.name, file=log)

    driver.launcher_cls = Launcher
    driver.get_benchmarker = lambda: _benchmark
    triton.JITFunction.__call__ = lambda kernel, *args, **kwargs: interpret(kernel)(*args, **kwargs)
    triton.knobs.compilation.listener = note_compile


def _benchmark(call, quantiles):
    started = time.perf_counter()
    call()
    return [time.perf_counter() - started] * 3
