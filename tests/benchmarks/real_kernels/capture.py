"""Records the launches that a library's own Python code makes. Nothing is compiled or run."""

import contextlib
from typing import Any
from unittest import mock

import attrs
import torch
import triton
from stubs import Stub
from triton.runtime import Autotuner, JITFunction


@attrs.frozen(eq=False)
class Call:
    """One call of a kernel, as the library makes it and as it reaches the jitted function."""

    kernel: Any
    """With any heuristics and autotuner around it."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    """Kept apart from `args`: a parameter such as num_warps is also a launch option, but only if passed by keyword."""
    config: dict[str, Any]
    """What the autotuner adds."""
    final_kwargs: dict[str, Any]
    """The library's keywords and the config, with what the heuristics add."""
    invented: bool = False

    @property
    def jitted(self):
        return layers(self.kernel)[-1]

    @property
    def name(self):
        return f"{self.jitted.fn.__module__}.{self.jitted.fn.__name__}"


def layers(kernel):
    """A kernel's wrappers from the outside in, and then the jitted function."""
    return [kernel] if isinstance(kernel, JITFunction) else [kernel, *layers(kernel.fn)]


def lightest(configs):
    """The config with the smallest tiles for its warps, which is the quickest to compile."""
    return min(configs, key=lambda config: sum(v for v in config.kwargs.values() if type(v) is int) / config.num_warps)


def unstubbed(value):
    """A stub that reaches a launch stands for a setting that is off."""
    return False if isinstance(value, Stub) else value


@contextlib.contextmanager
def capturing(calls):
    """Each launch goes through the kernel's heuristics and autotuner, and is then appended to `calls`."""
    arrived = []

    def arrive(jitted, *args, grid, warmup, **kwargs):
        arrived.append(kwargs)

    def launcher(kernel, grid):
        def launch(*args, **kwargs):
            args, kwargs = tuple(map(unstubbed, args)), {name: unstubbed(value) for name, value in kwargs.items()}
            config = {}
            for layer in layers(kernel):
                if isinstance(layer, Autotuner):
                    layer.configs = [lightest(layer.configs)]  # With one config, an autotuner times nothing.
                    config.update(layer.configs[0].all_kwargs())
            kernel.run(*args, grid=grid, warmup=False, **kwargs)
            calls.append(Call(kernel, args, kwargs, config, arrived.pop()))

        return launch

    with (
        mock.patch.object(JITFunction, "run", arrive),
        mock.patch.object(triton.KernelInterface, "__getitem__", launcher),
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch.object(torch.cuda, "device", contextlib.nullcontext),
        mock.patch.object(torch.cpu, "device", contextlib.nullcontext, create=True),
    ):
        yield
