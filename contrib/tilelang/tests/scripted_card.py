"""Makes the CPU count as an sm_90 card, whose driver is scripted_cuda.c. Compiles are real, and so are the workers."""

from pathlib import Path

import attrs
import torch
from tunefork_tilelang import building
from tunefork_tilelang._internals import tracing
from tunefork_tilelang._internals.calling import Array, BoundCall

import tunefork

STREAM = 77
CARD = tunefork.Device("cuda", arch="sm_90", shared_bytes=232448)


def plug_in(patch=setattr):
    provider = type(tunefork.lookup(tunefork.Provider, "cpu"))
    find, load = provider.find_device, building.load_kernel

    def find_card(self, place):
        return (device := find(self, place)) and attrs.evolve(device, arch=CARD.arch, shared_bytes=CARD.shared_bytes)

    def load_for_cpu(func, unit, library):
        """TileLang's own call would refuse the CPU's tensors, so its library is called as a worker would."""
        kernel = load(func, unit, library)

        def launch(*values):
            foreseen = tracing.Trace(func, unit.out_idx, {}, ()).outputs(values)
            outputs = [torch.empty(each.shape, dtype=each.dtype) for each in foreseen]
            BoundCall(Path(kernel.adapter.libpath), [*map(_array, values)], [*map(_array, outputs)], 0, STREAM)()
            return outputs[0]

        kernel.torch_function = launch
        return kernel

    patch(provider, "find_device", find_card)
    patch(building, "device_of", lambda name, values: CARD)
    patch(building, "load_kernel", load_for_cpu)


def _array(value):
    if not isinstance(value, torch.Tensor):
        return value
    return Array(value.data_ptr(), str(value.dtype), tuple(value.shape), value.stride())
