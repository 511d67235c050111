"""Triton kernels through the whole provider with no GPU: the host's memory, and the scripted libcuda for the rest.

Kernels are really compiled and loaded, and their launches only logged. Use it in a child process that has the driver.
"""

import importlib

import attrs

import tunefork
from tunefork import kit
from tunefork_providers.cpu.hardware import CpuHardware
from tunefork_providers.cuda.hardware import CudaHardware

CARD = tunefork.Device("xpu", "Scripted H100", arch="sm_90", processors=132, shared_bytes=232448, l2_bytes=4096)


class ScriptedHardware(CudaHardware):
    def __init__(self, device, with_torch):
        super().__init__(device, False)
        self.with_torch, host = False, CpuHardware(device, with_torch)
        for name in ("allocate", "free", "handle", "open", "close", "copy", "tensor", "checksum"):
            setattr(self, name, getattr(host, name))

    @classmethod
    def identity(cls, device):
        return "scripted"


@attrs.frozen(kw_only=True)
class ScriptedCard(kit.HardwareProvider):
    hardware: str = f"{__name__}:ScriptedHardware"

    def priority(self, device):
        return 0


def plug_in():
    """Makes tensors on the CPU count as being on the card, and picks its provider."""
    use_scripted_driver()
    tunefork.Device.place = "cpu"
    tunefork._run.describe.pick_device = lambda place, named: CARD
    tunefork._run.plan.pick_provider = lambda device: ("scripted", ScriptedCard())


def use_scripted_driver():
    import triton
    from triton.backends.compiler import GPUTarget

    nvidia = importlib.import_module("triton.backends.nvidia.driver")

    class Driver:
        device, stream = 0, 7
        utils, launcher_cls = nvidia.CudaUtils(), nvidia.CudaLauncher

        def get_current_target(self):
            return GPUTarget("cuda", 90, 32)

        def get_current_device(self):
            return self.device

        def get_current_stream(self, device):
            return self.stream

    triton.runtime.driver.set_active(driver := Driver())
    return driver
