"""Other tools' file formats. Each has a module, which reads it, writes it, or both."""

from typing import Any

from tunefork import Exporter, Handler, KernelSource, hookimpl

from .own.csv import Csv
from .own.pin import Pin
from .own.python import Python
from .recorded import RecordedJson
from .servers.sglang import Sglang
from .servers.vllm import Vllm
from .tuners.fla import Fla
from .tuners.t4 import T4


@hookimpl
def tunefork_exporters() -> dict[str, type[Exporter]]:
    return {"csv": Csv, "fla": Fla, "pin": Pin, "python": Python, "sglang": Sglang, "t4": T4, "vllm": Vllm}


@hookimpl
def tunefork_handlers() -> dict[str, type[Handler]]:
    return {"sglang": Sglang, "vllm": Vllm}


@hookimpl
def tunefork_kernels() -> dict[str, type[KernelSource]]:
    return {"recorded_json": RecordedJson}


@hookimpl
def tunefork_commands() -> dict[str, Any]:
    from .commands import export, import_

    return {"export": export, "import": import_}
