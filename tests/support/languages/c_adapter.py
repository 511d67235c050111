"""An adapter for C source, so that the pool, the torch-free worker and the judge can run together without a GPU."""

import ctypes
import functools
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import attrs

from tunefork import Adapter, Binary, Program, Runtime, kit
from tunefork.kit import Failure

_BOUND = set()


class CAdapter(Adapter):
    def priority(self, fn):
        return 0

    def program(self, problem):
        return Program(fn=problem.fn, runtime=f"{__name__}:CRuntime", compiled=True)


class CRuntime(Runtime):
    """`fn` is a folder that holds kernel.c, and the config becomes macros."""

    def _library(self, launch):
        return Path(self.fn, "_".join(map(str, launch.kwargs.values())) + ".so")

    def compile(self, args, kwargs, launch):
        macros = [f"-D{name}={value}" for name, value in launch.kwargs.items()]
        command = ["cc", "-shared", "-fPIC", "-s", *macros, "kernel.c", "-o", self._library(launch)]
        if (done := subprocess.run(command, cwd=self.fn, capture_output=True, text=True)).returncode:
            raise Failure("compile_error", done.stderr)
        return Binary(digest=hashlib.sha256(self._library(launch).read_bytes()).hexdigest())

    def recall(self, args, kwargs, launch):
        library = self._library(launch)
        return Binary(digest=hashlib.sha256(library.read_bytes()).hexdigest()) if library in _BOUND else None

    def bind(self, args, kwargs, launch):
        _BOUND.add(self._library(launch))
        values = [ctypes.c_void_p(arg.data_ptr()) if hasattr(arg, "data_ptr") else arg for arg in args]
        return functools.partial(ctypes.CDLL(str(self._library(launch))).kernel, *values)

    def metrics(self, call):

        return {"pid": os.getpid(), "torch": "torch" in sys.modules}


@attrs.frozen
class CProvider(kit.BenchProvider):
    linger_s: float = 0.0

    def open(self, problem, feed):
        from tunefork_kit.isolated.opening import open_bench
        from tunefork_providers.cpu.hardware import CpuHardware

        problem = attrs.evolve(problem, adapter=CAdapter(), fn=problem.fn.keywords["folder"])
        return open_bench(problem, feed, CpuHardware, compilers=2, linger_s=self.linger_s)
