"""`tunefork.choose`, which hands over to an adapter."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ._errors import UsageError
from ._placement import pick_adapter
from ._policy import Policy


def choose(
    implementations: Mapping[str, Callable[..., Any]],
    *,
    key: Sequence[str] | Callable[..., Hashable] | None = None,
    groups: Sequence[tuple[Any, Any]] = (),
    **settings: Any,
) -> Any:
    """A function that calls the fastest of several equivalent ones. It tunes on the first call with each key.

    Its `results` attribute maps each key to the `Result` that decided it.

    Args:
        key: The names of the arguments that matter, or a function of the arguments. By default all of them: the
            shape, strides, dtype and device of tensors, and other values but floats.
        groups: Pairs of (priority, members), where members is a list of names or a dict of names to priorities.
            Only the highest-ranked implementations are tried, and the next only if all of those fail. A priority
            is an int or a function of the arguments, and a negative one means "never".
        settings: Those of `autotune`, such as `reference=`, `timer=` or `mode=`.
    """
    if not isinstance(implementations, Mapping) or not implementations:
        raise UsageError('choose takes a dict of functions by name, such as {"flash": f, "sdpa": g}')
    if "default" in settings:
        raise UsageError("choose has no setting 'default': the first implementation is the baseline")
    Policy.read(settings, "choose")
    adapters = [pick_adapter(fn) for fn in implementations.values()]
    if len(set(map(type, adapters))) > 1:
        raise UsageError("choose takes functions of one kind: wrap each kernel's launch in a Python function")
    return adapters[0].choose(dict(implementations), key, groups, settings)
