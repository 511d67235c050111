"""How a kernel language shows tunefork the launches that a Python function makes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import attrs

from tunefork._model.device import Device
from tunefork._model.program import Launch

from .failure import Failure


@attrs.frozen(kw_only=True)
class Sighting:
    """One launch that a function is about to make. It has not been compiled or started."""

    name: str
    """The kernel's."""
    run: Callable[[], Any]
    """Makes the launch, and gives what the function expects back from it."""
    lower: Callable[[], tuple[Launch, str]]
    """Gives what `Runtime.compile` needs, with no grid or arguments, and then a text that is equal where those are."""
    options: Mapping[str, Any]
    """Those of its compiler, such as `num_stages`. The kernel's code does not see them."""
    is_needed: bool = True
    """False if the function may do without it, as without one config of an autotuner."""
    writes: Callable[[], Sequence[Any] | None] = lambda: None
    """Gives the arguments that the kernel's code may write to, or None for any."""


class LaunchWatcher(ABC):
    """Watches one language's launches. `Adapter.launch_watcher` names the class, and a function's workers make one.

    Importing its module and making one must be quick, also in a process that never uses the language.
    """

    runtime: ClassVar[str]
    """The import path of the `Runtime` that compiles its launches, without torch. It is made with None for `fn`."""

    def __init__(self, device: Device) -> None:
        self.device = device

    @abstractmethod
    def is_kernel(self, value: object) -> bool:
        """Whether a function that names this value is likely to launch a kernel."""

    @abstractmethod
    def watching(self, hear: Callable[[Sighting], Any], dry: bool) -> AbstractContextManager[object]:
        """In the block, each launch goes to `hear` in place of running, and gives what that returns.

        With `dry`, `hear` may leave launches out, so nothing may be learnt from them and kept beyond the process.
        """

    def preload(self) -> str | None:
        """The import path of a function for slow set-up, in the process that workers are forked from.

        It is asked in the caller's process. The function runs before torch is imported, and may leave no thread behind.
        """
        return None

    def warm_up(self) -> None:  # noqa: B027
        """Do what a first launch would wait for, other than its compile."""

    def metrics(self, launched: Any) -> Mapping[str, float]:
        """The figures of a launch, such as "regs", from what `Sighting.run` gave."""
        return {}

    def failure(self, error: Exception) -> Failure | None:
        """What an error of the function amounts to, if it came from this language's compiler."""
        return None
