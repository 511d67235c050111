"""Lets kernel libraries run their Python code on a machine with no GPU, as if it had an H100.

vLLM and SGLang need hundreds of packages. So only their files that hold kernels are loaded, unedited, and every other
module of theirs is a stub.
"""

import enum
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import math
import re
import sys
import types

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.language.extra import libdevice

PROCESSORS, SHARED_BYTES = 132, 232448


class Driver:
    """What Triton asks of a driver in order to compile."""

    utils = types.SimpleNamespace(
        get_device_properties=lambda index: {"max_shared_mem": SHARED_BYTES, "multiprocessor_count": PROCESSORS}
    )

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_active_torch_device(self):
        return torch.device("cpu")


class Stub:
    """Any object of a stubbed module. It is false, and as a decorator it changes nothing."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Stub()

    def __call__(self, *args, **kwargs):
        decorates = len(args) == 1 and (
            inspect.isfunction(args[0]) or inspect.isclass(args[0]) or isinstance(args[0], triton.KernelInterface)
        )
        return args[0] if decorates else Stub()

    def __bool__(self):
        return False

    def __iter__(self):
        return iter(())

    def __mro_entries__(self, bases):
        return ()

    def __getitem__(self, item):
        return self

    __or__ = __ror__ = __rtruediv__ = __getitem__

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return None


class Hopper(Stub):
    """vLLM's `current_platform`, and SGLang's `current_arch()`."""

    num_sms, major, minor, capability = PROCESSORS, 9, 0, (9, 0)

    def is_cuda(self):
        return True

    is_cuda_alike = is_cuda

    def is_device_capability(self, number, **_):
        return number in (90, (9, 0))

    is_device_capability_family = is_device_capability

    def has_device_capability(self, number, **_):
        return number <= (90 if isinstance(number, int) else (9, 0))

    def is_sm(self, *version):
        return version in ((9,), (9, 0))

    def is_sm_at_least(self, *version):
        return version <= (9, 0)

    def fp8_dtype(self):
        return torch.float8_e4m3fn


# The names that a stub cannot stand for, whichever stubbed module they are asked of.
KNOWN = {
    "triton": triton,
    "tl": tl,
    "tldevice": libdevice,
    "HAS_TRITON": True,
    "RCP_LN2": 1 / math.log(2),
    "LOG2E": 1 / math.log(2),
    "LOGE2": math.log(2),
    "PAD_SLOT_ID": -1,
    "NULL_BLOCK_ID": 0,
    "FLA_CHUNK_SIZE": 64,
    "is_gather_supported": True,
    "is_arch_support_pdl": lambda: True,
    "current_platform": Hopper(),
    "current_arch": Hopper,
    "cdiv": triton.cdiv,
    "next_power_of_2": triton.next_power_of_2,
    "num_compute_units": lambda *_: PROCESSORS,
    "get_device_core_count": lambda *_: PROCESSORS,
    "get_max_shared_memory_bytes": lambda *_: SHARED_BYTES,
    "get_fp8_min_max": lambda: (-448.0, 448.0),
    "KVQuantMode": enum.IntEnum(
        "KVQuantMode", "NONE FP8_PER_TENSOR INT8_PER_TOKEN_HEAD FP8_PER_TOKEN_HEAD INT4_PER_TOKEN_HEAD", start=0
    ),
}


class KernelFiles(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports a package's files that hold kernels, and stubs the rest of it."""

    def __init__(self, package, folder):
        self._package, self._folder = package, folder

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] != self._package:
            return None
        if (file := self._kernel_file(name)) is not None:
            return importlib.util.spec_from_file_location(name, file)
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module):
        def attribute(name):
            if name.startswith("__"):
                raise AttributeError(name)
            if self._kernel_file(f"{module.__name__}.{name}") is not None:
                return importlib.import_module(f"{module.__name__}.{name}")
            return KNOWN.get(name, Stub())

        module.__getattr__ = attribute

    def _kernel_file(self, name):
        file = self._folder / f"{name.replace('.', '/')}.py"
        return file if file.is_file() and "@triton.jit" in file.read_text() else None


def prepare(liger, vllm, sglang):
    """Make the libraries in these folders importable, and have Triton compile for sm_90."""
    triton.runtime.driver.set_active(Driver())
    card = types.SimpleNamespace(
        name="H100", major=9, minor=0, multi_processor_count=PROCESSORS, shared_memory_per_block_optin=SHARED_BYTES
    )
    torch.cuda.get_device_properties = lambda *_: card
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    torch.cuda.get_device_name = lambda *_: card.name
    import_from(liger, vllm, sglang)


def import_from(liger, vllm, sglang):
    """Make the libraries in these folders importable, on whatever device there is."""
    sys.modules.setdefault("regex", re)  # vLLM imports it, for code that no workload reaches.
    torch.ops.vllm = Stub()
    sys.path.append(str(liger))
    sys.meta_path[:0] = [KernelFiles("vllm", vllm), KernelFiles("sglang", sglang)]
