"""Reads and writes files of results: this plugin offers `tunefork import`, `tunefork export` and their formats.

Each format has one module, in `own/` (tunefork's), `servers/` (vLLM's and SGLang's) or `tuners/` (other autotuners').
To be exported, a format defines an `Exporter`, which is listed below. To be imported, it defines `claims` and `read`,
and is listed in `detection.py`. A reader makes a `Found`: the file's configs, and its trials if it has them.

Read `own/pin.py` first, then `commands.py`. `reading.py` and `writing.py` are what the formats share, and
`recorded.py` lets a JSON file of trials be replayed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork import Exporter, Handler, KernelSource, hookimpl

from .own.csv import Csv
from .own.pin import Pin
from .own.python import Python
from .recorded import RecordedJson
from .servers.sglang import Sglang
from .servers.vllm import Vllm
from .tuners.fla import Fla
from .tuners.t4 import T4

if TYPE_CHECKING:
    import click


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
def tunefork_commands() -> dict[str, click.Command]:
    from .commands import export, import_

    return {"export": export, "import": import_}
