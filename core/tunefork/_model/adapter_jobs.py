"""The five optional jobs of an `Adapter`, a base class for each. Every method has a default that does nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypedDict

import attrs

from .._errors import UsageError
from .diagnosis import Diagnosis


class Describing(Protocol):
    """What this layer knows of a `kit.Tuner`, which lives in a layer above it. Only a real one will do."""

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Any: ...


class AutotuneOptions(TypedDict):
    """The arguments that `tunefork.autotune` has in common with `triton.autotune`."""

    key: Sequence[str] | None
    prune_configs_by: Mapping[str, Any] | None
    reset_to_zero: Sequence[str] | None
    restore_value: Sequence[str] | None
    pre_hook: Callable[..., object] | None
    post_hook: Callable[..., object] | None
    warmup: float | None
    rep: float | None
    use_cuda_graph: bool
    do_bench: Callable[..., object] | None
    cache_results: bool


@attrs.frozen
class BundledEntry:
    """One binary or launcher for a bundle."""

    about: Mapping[str, str]
    """What it was made from. `tunefork show` prints the fields "name" and "target"."""
    files: Mapping[str, bytes]
    """By their plain names."""


@attrs.frozen(kw_only=True)
class Binaries:
    """The entries that one adapter has put into a bundle."""

    origin: str
    """The bundle's path, for messages."""
    about: Mapping[str, Mapping[str, str]]
    """By the entry's name."""
    files: Callable[[str], Mapping[str, bytes]]
    """Gives the files of an entry, once they have matched their digests."""


class Identifying:
    """Tells the store what makes two functions the same, so that a result is reused only where it holds."""

    def identify(self, value: object) -> object | None:
        """What decides how an object of its kind behaves, as data for the store to digest. None for any other.

        A syntax tree in that data must never be changed afterwards.
        """
        return None

    def toolchain(self, fn: Any) -> str:
        """The versions of the tools that make and run the code. Stored results hold only for the same."""
        return ""

    def constants(self, fn: Any) -> Collection[str]:
        """The parameters whose values are compiled into `fn`. The store keeps their text, and a digest of any other."""
        return ()


class Serialising:
    """Gets objects of its kind out of this process: to workers, to other hosts, and into files."""

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        """Pickle an object of its kind that cannot pickle itself, as `__reduce__` would. None for any other."""
        return None

    def environment_for_copies(self) -> Mapping[str, str]:
        """Environment variables for a process that runs a copy of the user's code, such as a Python function's worker.

        A copy may compile to other code than the original, so such a process gets caches of its own here.
        """
        return {}

    def adopt(self, package: bytes) -> None:
        """Keep a binary from `Runtime.export` where `Runtime.compile` will find it on this host."""

    def note(self, value: object, inner: Callable[[Any], Any]) -> Any:
        """An argument of its kind as JSON data, for `record` mode, with `inner` for its parts. None for any other."""
        return None

    def rebuild(self, data: Any, inner: Callable[[Any], Any]) -> Any:
        """An argument like the one whose data `note` gave. The data comes from a file, so trust none of it."""
        raise NotImplementedError


class TakingOver:
    """Makes functions tune themselves as they are called, and stands in for its language's own autotuner."""

    host: ClassVar[str | None] = None
    """The module that has an autotuner of its own, for `install`."""

    def autotune(self, fn: Any, configs: Any, options: AutotuneOptions, settings: Mapping[str, Any]) -> Any:
        """Carry out `tunefork.autotune`. `options` has Triton's arguments, and `settings` is for a `kit.Tuner`."""
        raise UsageError(f"autotune cannot decorate a {type(fn).__name__}: use tunefork.tune")

    def choose(
        self, implementations: Mapping[str, Any], key: Any, groups: Sequence[Any], settings: Mapping[str, Any]
    ) -> Any:
        """Carry out `tunefork.choose` for functions of its kind."""
        raise UsageError("choose takes Python functions: wrap each kernel's launch in one")

    def install(self) -> None:
        """Take over the autotuner of the module `host`, which has been imported. It may be called twice."""

    def tuner(self, value: object) -> Describing | None:
        """The `kit.Tuner` behind an autotuned function of its kind. None for any other value."""
        return None

    def take_over_launches(self) -> None:
        """Tune the plain launches that `kit.is_selected` or `kit.override_of` names. It is called at each change."""

    def launch_tuner(self, value: object) -> Describing | None:
        """The `kit.Tuner` for the plain launches of a kernel of its kind. None for any other value."""
        return None

    def loaded_kernels(self) -> Mapping[str, tuple[str, str | None]]:
        """For a profile: by each loaded binary's name, its function's name and why `--all` cannot reach it, or None."""
        return {}

    def why_untunable(self, values: Sequence[Any]) -> str | None:
        """Why no function of any kind can be tuned on these arguments in this thread now, as under a tracer."""
        return None


class Deploying:
    """Spares a later start its compiles. Each method is called only once the module `host` has been imported."""

    def collect_binaries(self, keep: Callable[[str, BundledEntry], None]) -> None:
        """From now on, give `keep` each binary and launcher that this process loads, under a plain name of its own."""

    def serve_binaries(self, binaries: Binaries, strict: bool) -> None:
        """From now on, load these in place of compiling. If `strict`, raise `Miss` for any other."""

    def rebuild_launch(self, digest: str, data: Any) -> Any:
        """A function whose `Program.outline` compiles the launch that `Tuner.note_launch` was given.

        None if that is not needed, or not possible yet. The data comes from a file, so trust none of it.
        """
        return None


class Diagnosing:
    """Finds what is wrong with its toolchain on this machine."""

    def diagnose(self) -> Iterable[Diagnosis]:
        """Its findings on the toolchain, for `tunefork doctor`."""
        return ()
