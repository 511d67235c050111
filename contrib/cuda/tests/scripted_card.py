"""Makes the CPU count as an sm_90 card, whose driver is scripted_cuda.c. Compiles are real, and so are the workers."""

import attrs
import torch
from tunefork_cuda import CudaKernel, cdiv
from tunefork_cuda.launching import arrays

import tunefork

STREAM = 77
AXPY = """
extern "C" __global__ void axpy(const float* __restrict__ x, float* y, float a, int n) {
  static_assert(BLOCK != 33, "an odd block");
  int at = blockIdx.x * BLOCK + threadIdx.x;
  if (at < n) y[at] += a * x[at];
}
"""


def plug_in(patch=setattr):
    provider = type(tunefork.lookup(tunefork.Provider, "cpu"))
    find = provider.find_device

    def find_card(self, place):
        return (device := find(self, place)) and attrs.evolve(device, arch="sm_90")

    patch(provider, "find_device", find_card)
    patch(arrays, "_place", lambda name, array, real=arrays._place: real(name, array).replace("cpu", "cuda:0"))
    patch(arrays, "stream_getter", lambda: lambda index: STREAM)


def axpy(source=AXPY, **more):
    return CudaKernel(source, "axpy", grid=lambda n, BLOCK: cdiv(n, BLOCK), block=lambda BLOCK: BLOCK, **more)


def arguments(n=1000):
    return torch.arange(float(n)), torch.ones(n), 2.0, n


def reference(x, y, a, n):
    y += a * x
