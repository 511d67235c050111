"""Makes Helion derive its space, seeds and code as for an H100, though the tensors are on the CPU."""

import helion
from helion import _compat, _hardware
from helion._compiler import compile_environment

import tunefork

DEVICE = tunefork.Device("cuda", "NVIDIA H100", arch="sm_90", processors=132, shared_bytes=232448)


def pretend(patch):
    card = _hardware.HardwareInfo("cuda", "NVIDIA H100 80GB HBM3", "13.0", "sm90")
    patch(_hardware, "get_hardware_info", lambda device=None: card)
    patch(_compat, "_supports_tensor_descriptor", lambda: True)
    patch(_compat, "_supports_maxnreg", lambda: True)
    patch(compile_environment, "target_device_capability", lambda device=None: (9, 0))
    patch(helion.autotuner.config_spec, "_regs_per_block", lambda: 65536)
    patch(helion.runtime, "get_num_sm", lambda device, reserved_sms=0: DEVICE.processors)
