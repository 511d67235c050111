"""Other tools' file formats."""

from tunefork import Handler, hookimpl

from .sglang import Sglang
from .vllm import Vllm


@hookimpl
def tunefork_handlers() -> dict[str, type[Handler]]:
    return {"sglang": Sglang, "vllm": Vllm}
