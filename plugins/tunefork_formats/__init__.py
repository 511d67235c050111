"""Other tools' file formats. Each has a module, which reads it, writes it, or both."""

from typing import Any

from tunefork import Handler, KernelSource, hookimpl

from .recorded import RecordedJson
from .servers.sglang import Sglang
from .servers.vllm import Vllm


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
