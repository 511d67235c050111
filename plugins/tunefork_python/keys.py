"""The key of a call of a Python function: a quick form for this process, and a named one for the store."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tunefork import UsageError
from tunefork.kit import is_array

KeySpelling = Sequence[str] | Callable[..., Hashable] | None


class Keys:
    """With names: those arguments in full, and of the other tensors the dtype and device. With none: all arguments.

    The arguments in `also` count in full in any case.
    """

    def __init__(self, fn: Callable[..., Any], key: KeySpelling, also: Sequence[str] = ()) -> None:
        self._also = tuple(also)
        self._function = key if callable(key) else None
        self._names = None if key is None or callable(key) else [key] if isinstance(key, str) else list(key)
        try:
            self._signature: inspect.Signature | None = inspect.signature(fn)
        except ValueError:
            self._signature = None
        parameters = self._signature.parameters if self._signature else {}
        if self._names and self._signature is None:
            raise UsageError(f"{fn!r} does not name its parameters: give key= as a function")
        if unknown := [name for name in self._names or () if name not in parameters]:
            raise UsageError(f"key names {unknown[0]!r}, but the parameters are {', '.join(parameters)}")
        self._positional = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._defaults = {name: each.default for name, each in parameters.items() if name in (*self.names, *also)}

    @property
    def names(self) -> Sequence[str]:
        """The arguments that the user named."""
        return self._names or ()

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._positional, args, strict=False))
        if len(args) > len(named):
            named.update((f"args[{index}]", args[index]) for index in range(len(named), len(args)))
        return {**named, **kwargs}

    def quick(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
        if not self._also:
            return self._quick(args, kwargs)
        values = {**self._defaults, **self.arguments(args, kwargs)}
        return self._quick(args, kwargs), *(_exact(values[name]) for name in self._also)

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        values = {**self._defaults, **self.arguments(args, kwargs)}
        also = {name: values[name] if _holds_arrays(values[name]) else _exact(values[name]) for name in self._also}
        return {**self._named(args, kwargs), **also}

    def _quick(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
        if self._function is not None:
            return self._function(*args, **kwargs)
        if self._names is None:
            return _traits(args), _traits(kwargs)
        values = {**self._defaults, **self.arguments(args, kwargs)}
        named = (_exact(values[name]) for name in self._names)
        return (*named, *((v.dtype, _device(v)) for v in values.values() if is_array(v)))

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self._function is not None:
            return {"key": self._function(*args, **kwargs)}
        values = {**self._defaults, **self.arguments(args, kwargs)}
        if self._names is None:
            return {name: v if _holds_arrays(v) else _traits(v) for name, v in values.items() if type(v) is not float}
        dtypes = {f"{name}.dtype": str(v.dtype).removeprefix("torch.") for name, v in values.items() if is_array(v)}
        return {
            **{name: values[name] if _holds_arrays(values[name]) else _exact(values[name]) for name in self._names},
            **dtypes,
        }


def _device(array: Any) -> Hashable:
    """As text for an array that is no tensor: CuPy's devices cannot be hashed."""
    device = getattr(array, "device", None)
    return device if device is None or hasattr(array, "stride") else str(device)


def _holds_arrays(value: Any) -> bool:
    return is_array(value) or (type(value) in (tuple, list) and bool(value) and all(map(is_array, value)))


def _exact(value: Any) -> Any:
    """An argument that the key names counts by its value, where it has one that can be kept."""
    if is_array(value):
        return value.item() if type(value).__module__ == "numpy" and value.shape == () else _traits(value)
    if isinstance(value, tuple | list):
        return tuple(map(_exact, value))
    return value if isinstance(value, Hashable) else _traits(value)


def _traits(value: Any) -> Any:
    """What of a value can decide which config is fastest."""
    if is_array(value):
        dense = str(getattr(value, "layout", "")) == "torch.strided"
        strides = value.stride() if dense else getattr(value, "strides", None)
        return tuple(value.shape), strides, value.dtype, _device(value)
    if isinstance(value, tuple) or (isinstance(value, list) and any(hasattr(item, "dtype") for item in value[:1])):
        return tuple(map(_traits, value))
    if isinstance(value, Mapping):
        return frozenset((name, _traits(item)) for name, item in value.items())
    if hasattr(value, "named_parameters") and not isinstance(value, type):  # A module, as `self` of a method.
        return (type(value).__name__, *(tuple(each.shape) for each in value.parameters()))
    if isinstance(value, list | set | bytes | bytearray):
        return type(value).__name__, len(value)
    return value if isinstance(value, int | str | None) or type(value).__name__ in ("dtype", "device") else type(value)
