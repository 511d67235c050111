"""Dynamo, the tracer of torch.compile and of strict torch.export, which interprets a tuned function's own code."""

import sys
from collections.abc import Callable, Mapping
from typing import Any


def is_tracing() -> bool:
    """Whether Dynamo is interpreting the code that asks."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def untraced(fn: Callable[..., Any]) -> Any:
    """Have torch.compile break its graph, and call `fn` on the real arguments."""
    return sys.modules["torch"].compiler.disable(fn) if "torch._dynamo" in sys.modules else fn


def ask_if_exporting(owner: object, method: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """An export cannot break its graph. It gets, as a constant, what `owner.method(args, kwargs)` gives for fakes.

    This is for code that Dynamo interprets. Under torch.compile it gives None.
    """
    from torch._dynamo.comptime import comptime

    answer = None
    comptime(_answer)
    return answer


def _answer(context: Any) -> None:
    """Dynamo runs this as it interprets `ask_if_exporting`, whose local variables it reads and sets."""
    import torch
    from torch._dynamo.source import GlobalSource
    from torch._dynamo.variables.base import VariableTracker

    translator = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    if not (translator.output.export or torch.compiler.is_exporting()):
        return
    variables = translator.symbolic_locals
    owner, method, args, kwargs = (_value(variables[name]) for name in ("owner", "method", "args", "kwargs"))
    answer = getattr(owner, method)(args, kwargs)
    source = GlobalSource(translator.output.install_global("__tunefork", answer))
    variables["answer"] = VariableTracker.build(translator, answer, source)


def _value(variable: Any) -> Any:
    """The fake tensor, symbolic number, container or object that one of Dynamo's variables stands for."""
    from torch._dynamo import variables

    variable = variable.realize()
    if isinstance(variable, variables.TensorVariable | variables.tensor.SymNodeVariable):
        return variable.as_proxy().node.meta["example_value"]
    if isinstance(variable, variables.lists.BaseListVariable) and variable.python_type() is not range:
        items = map(_value, variable.items)
        return list(items) if variable.python_type() is list else tuple(items)
    if isinstance(variable, variables.ConstDictVariable) and issubclass(variable.python_type(), Mapping):
        return {_value(key.vt): _value(item) for key, item in variable.items.items()}
    return variable.as_python_constant() if variable.is_python_constant() else getattr(variable, "value", None)
