"""CUDA C++ kernels, compiled by NVRTC and launched through the driver.

Read `kernel` first: a `CudaKernel` is what users make. `adapter` hands one to tunefork as a `program`, whose `runtime`
lives in workers. `autotuned` is what `tunefork.autotune` makes of one, and asks its `tuner`. `header` exports winners.

`compiling` leads from source text to a cubin, and `launching` from a cubin and a call to the driver. A *constant* is a
value that is compiled in, as a macro or a template argument. A *parameter* is passed at run time. A tunable is either.
"""

from typing import TYPE_CHECKING, Any

from tunefork import Adapter, Exporter, hookimpl

from .adapter import CudaAdapter
from .header import CHeader
from .launching.geometry import cdiv

if TYPE_CHECKING:
    from .kernel import CudaKernel

__all__ = ["CudaKernel", "cdiv"]


def __getattr__(name: str) -> Any:
    """Every use of tunefork imports this package, and only a program that has such kernels should import `kernel`."""
    if name != "CudaKernel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .kernel import CudaKernel

    return CudaKernel


@hookimpl
def tunefork_adapters() -> dict[str, type[Adapter]]:
    return {"cuda": CudaAdapter}


@hookimpl
def tunefork_exporters() -> dict[str, type[Exporter]]:
    return {"c-header": CHeader}
