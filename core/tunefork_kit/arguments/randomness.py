"""Keeps what tuning draws apart from the program's own random numbers: those of `random`, NumPy and PyTorch.

In a process with one thread, the global generators are wound back afterwards. With more, that would wind back the other
threads' draws too. So the global generators are left alone, and this thread is given generators of its own.
"""

from __future__ import annotations

import contextlib
import functools
import os
import random
import sys
import threading
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tunefork._model.device import Device
from tunefork._system.slices import slices


class _Own(threading.local):
    """The generators of the calling thread, while it works for tuning."""

    generators: _Generators | None = None


_OWN = _Own()


def seed_all(seed: int, device: Device) -> None:
    """Seed the generators that this thread draws from."""
    if _OWN.generators is not None:
        _OWN.generators = _Generators(seed)
        return
    random.seed(seed)
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(seed % 2**32)
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed % 2**63)
        if device.kind == "cuda":
            torch.cuda.init()
            torch.cuda.default_generators[device.index].manual_seed(seed % 2**63)


class Randomness:
    """Gives the user's code random generators of its own while one run calls it in the caller's process."""

    def __init__(self) -> None:
        self._uses_torchs: bool | None = None
        """Whether that code has drawn from PyTorch, once it has been watched."""

    def apart(self, timed: bool = False) -> contextlib.AbstractContextManager[object]:
        """Draws inside it do not count outside. Watching slows PyTorch, so `timed` code is watched only if it draws."""
        return self._redirected(timed) if _has_company() else self._wound_back()

    @contextlib.contextmanager
    def _wound_back(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            if (numpy := sys.modules.get("numpy.random")) is not None:
                stack.callback(numpy.set_state, numpy.get_state())
            if (torch := sys.modules.get("torch")) is not None:
                # Seeding reaches every card, and so all are put back.
                cards = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
                for generator in (torch.default_generator, *cards):
                    stack.callback(generator.set_state, generator.get_state())
            yield

    @contextlib.contextmanager
    def _redirected(self, timed: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(slices.unbroken())  # The program must not go on with stand-ins in its libraries.
            stack.callback(setattr, _OWN, "generators", _OWN.generators)
            _OWN.generators = _Generators(0)
            stack.enter_context(_SWITCHBOARD.connected())
            if "torch" not in sys.modules or (timed and self._uses_torchs is False):
                yield
                return
            from ..internals.draws import OwnGenerators

            with OwnGenerators(_torch_generator) as mode:
                yield
            self._uses_torchs = self._uses_torchs or mode.drew


def _has_company() -> bool:
    """Whether another thread of the program may draw. Threads that Python did not start count too."""
    ours = {thread.ident for thread in threading.enumerate() if thread.name.startswith("tunefork-")}
    return bool(sys._current_frames().keys() - ours - {threading.get_ident()})


class _Generators:
    """One thread's own. Each is made when it is first used, and starts as the global one would from the same seed."""

    def __init__(self, seed: int) -> None:
        self._seed = self._torch_seed = seed
        self._torch: dict[Any, Any] = {}

    @functools.cached_property
    def python(self) -> random.Random:
        return random.Random(self._seed)

    @functools.cached_property
    def numpy(self) -> Any:
        return sys.modules["numpy.random"].RandomState(self._seed % 2**32)

    @property
    def torch(self) -> _Generators:
        return self

    def on(self, device: Any) -> Any:
        torch = sys.modules["torch"]
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        if device not in self._torch:
            self._torch[device] = torch.Generator(device).manual_seed(self._torch_seed % 2**63)
        return self._torch[device]

    def manual_seed_all(self, seed: int) -> None:
        """Seed the cards' generators."""
        self._torch = {self.cpu.device: self.cpu}
        self._torch_seed = int(seed)

    manual_seed = manual_seed_all

    @property
    def cpu(self) -> Any:
        return self.on(sys.modules["torch"].device("cpu"))


class _DefaultGenerator:
    """Stands for the generator behind `torch.manual_seed`, `torch.seed` and `torch.set_rng_state`."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shared if _OWN.generators is None else _OWN.generators.cpu, name)


def _torch_generator(device: Any) -> Any:
    assert _OWN.generators is not None
    return _OWN.generators.on(device)


class _Switchboard:
    """Puts functions into the libraries that pass each call to the calling thread's own generator, if it has one."""

    def __init__(self) -> None:
        self._replaced: list[tuple[Any, str, Any]] = []
        self._aliases: dict[str, tuple[int, list[str]]] = {}
        """For each module, how many globals it had when it was last searched, and those that draw."""
        self._modules: list[list[Any]] = []
        self._scopes: list[dict[str, Any]] = []
        self._sizes: list[int] = []
        self._imported: list[tuple[types.ModuleType, str]] = []
        """What the last search of `sys.modules` found. It holds while those are the same, with as many globals."""
        self.reset()

    def reset(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._put_back()

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._replace()
        try:
            yield
        finally:
            with self._lock:
                self._users = max(0, self._users - 1)
                if not self._users:
                    self._put_back()

    def _replace(self) -> None:
        stand_ins = {}
        for module, name, library in _global_functions():
            self._replaced.append((module, name, shared := getattr(module, name)))
            is_generator = name == "default_generator"
            setattr(module, name, _DefaultGenerator(shared) if is_generator else _switched(shared, library, name))
            if library != "torch":
                stand_ins[id(shared)] = getattr(module, name)
        modules = list(sys.modules.values())
        # A lazy module changes its type as it loads.
        if [modules, list(map(type, modules))] != self._modules or list(map(len, self._scopes)) != self._sizes:
            self._find_imported(stand_ins)
        for module, name in self._imported:
            if id(shared := vars(module).get(name)) in stand_ins:
                self._replaced.append((module, name, shared))
                vars(module)[name] = stand_ins[id(shared)]

    def _find_imported(self, ids: Collection[int]) -> None:
        """A module may have imported a function by name, as in `from numpy.random import permutation`."""
        modules = sys.modules.copy()
        self._modules = [list(modules.values()), list(map(type, modules.values()))]
        self._scopes, self._sizes, self._imported = [], [], []
        for key, module in modules.items():
            if type(module) is not types.ModuleType:
                continue
            size = len(names := vars(module))
            if self._aliases.get(key, (None,))[0] != size:
                self._aliases[key] = size, [name for name, value in names.copy().items() if id(value) in ids]
            self._scopes.append(names)
            self._sizes.append(size)
            self._imported += [(module, name) for name in self._aliases[key][1]]

    def _put_back(self) -> None:
        while self._replaced:
            setattr(*self._replaced.pop())


def _global_functions() -> Iterator[tuple[Any, str, str]]:
    """Each function that uses a global generator: its module, its name, and its library."""
    yield from ((random, name, "python") for name in random.__all__ if hasattr(random.Random, name))
    if (numpy := sys.modules.get("numpy.random")) is not None:
        yield from ((numpy, name, "numpy") for name in numpy.__all__ if hasattr(numpy.RandomState, name))
    # A function that was imported by name, such as `uniform`, draws through these two.
    yield from ((vars(random)["_inst"], name, "python") for name in ("random", "getrandbits"))
    if (torch := sys.modules.get("torch")) is not None:
        yield torch.random, "default_generator", "torch"
        yield from ((torch.cuda, name, "torch") for name in ("manual_seed", "manual_seed_all"))


def _switched(shared: Callable[..., Any], library: str, name: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        own = _OWN.generators
        return (shared if own is None else getattr(getattr(own, library), name))(*args, **kwargs)

    return function


_SWITCHBOARD = _Switchboard()
os.register_at_fork(after_in_child=_SWITCHBOARD.reset)
