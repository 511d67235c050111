"""The checks for `tunefork doctor`."""

import os
from collections.abc import Iterator

from tunefork import Device, Diagnosis, TuneforkError

from . import hip
from .architectures import ARCHITECTURES
from .hardware import HipHardware

_OLDEST_HIP = 6


def without_device(driver_file: str) -> Iterator[Diagnosis]:
    if not os.path.exists(driver_file):
        fix = f"on a host that has one, load the amdgpu driver, and give a container {driver_file} and /dev/dri"
        yield Diagnosis("warning", "AMD GPU", f"none found: there is no {driver_file}", fix)
        return
    import torch

    if not os.access(driver_file, os.R_OK | os.W_OK):
        yield Diagnosis("error", "AMD GPU", f"no access to {driver_file}", "join its group, usually render or video")
    elif torch.version.hip is None:
        # The driver also serves the graphics inside an AMD processor, so nothing need be wrong.
        yield Diagnosis("warning", "AMD GPU", f"torch {torch.__version__} has no ROCm", "install a ROCm build of it")
    else:
        fix = "check HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES, and that rocminfo lists the card"
        yield Diagnosis("error", "AMD GPU", "PyTorch finds none", fix)


def with_device(device: Device) -> Iterator[Diagnosis]:
    yield Diagnosis("ok", "AMD GPU", f"{device.name} ({device.arch}) at {device.place}")
    if device.arch not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        yield Diagnosis("warning", "AMD heuristics", f"they know {known}, so only the generic ones apply")
    try:
        path = hip.library_path()
        version = hip.Hip().get("hipRuntimeGetVersion")
    except (TuneforkError, OSError, AttributeError, hip.HipError) as error:
        yield Diagnosis("error", "HIP runtime", str(error), f"install PyTorch for ROCm {_OLDEST_HIP} or newer")
        return
    major, minor = divmod(version // 100_000, 100)
    if major < _OLDEST_HIP:
        yield Diagnosis("error", "HIP runtime", f"{major}.{minor} is too old", f"use ROCm {_OLDEST_HIP} or newer")
    elif (other := os.environ.get("TRITON_LIBHIP_PATH")) and os.path.realpath(other) != os.path.realpath(path):
        yield Diagnosis("error", "HIP runtime", f"PyTorch uses {path}, but Triton {other}", "unset TRITON_LIBHIP_PATH")
    else:
        yield Diagnosis("ok", "HIP runtime", f"{major}.{minor} at {path}")
    yield _sharing(HipHardware(device, True))


def _sharing(hardware: HipHardware) -> Diagnosis:
    try:
        with hardware.current():
            try:
                hardware.handle(hardware.scratch("probe", 4096))
            finally:
                hardware.release()
    except (hip.HipError, MemoryError) as error:
        finding = f"{error}, so candidates will run in the caller's process"
        return Diagnosis("warning", "HIP memory sharing", finding, "try HSA_ENABLE_IPC_MODE_LEGACY=0, or 1")
    return Diagnosis("ok", "HIP memory sharing", "the runtime gives out handles for workers")
