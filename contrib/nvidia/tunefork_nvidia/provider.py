"""The provider `nvidia`, which wraps another and puts a `Watched` bench around its bench."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from tunefork import Device, Diagnosis, Feed, Problem, UsageError, kit

_ENERGY = ("energy", "energy_uj", "power_w")


@attrs.frozen
class Nvidia(kit.WrappedProvider):
    """As cuda, and watches the card through NVML: clocks, heat, throttling, other users and energy."""

    inner: str | kit.BenchProvider = attrs.field(
        default="cuda", metadata={"help": 'the provider that measures, such as "cuda:workers=4"'}
    )
    energy: bool = attrs.field(default=False, metadata={"help": "measure energy even when it is not the objective"})
    window_s: float = attrs.field(
        default=0.4, validator=attrs.validators.gt(0), metadata={"help": "seconds for each config's energy"}
    )
    wait_s: float = attrs.field(
        default=2.0,
        validator=attrs.validators.ge(0),
        metadata={"help": "the most seconds of a run to wait for a throttled card"},
    )

    def priority(self, device: Device) -> int | None:
        return 100 if (device.kind, device.vendor) == ("cuda", "nvidia") else None

    def open(self, problem: Problem, feed: Feed) -> kit.Bench:
        from .card import Card, NoCard
        from .watched import Watched

        if self.priority(problem.device) is None:
            raise UsageError(
                f"provider nvidia needs arguments on an NVIDIA GPU, but these are on {problem.device.place}"
            )
        wants_energy = self.energy or problem.objective in _ENERGY
        try:
            card = Card(problem.device)
        except NoCard as error:
            if wants_energy:
                raise UsageError(f"energy cannot be measured: {error}") from None
            kit.warn_once(f"the card is not watched: {error}")
            return super().open(problem, feed)
        if wants_energy and card.energy_mj() is None:
            raise UsageError(f"{problem.device.name} has no energy counter that NVML can read")
        window_s = self.window_s if wants_energy else None
        return Watched(super().open(problem, feed), card, self.wait_s, window_s, problem.objective)

    def diagnose(self) -> Iterator[Diagnosis]:
        from .card import Card, NoCard

        if (device := self.find_device(None)) is None:
            return
        try:
            card = Card(device)
        except NoCard as error:
            yield Diagnosis("warning", "NVML", str(error), "in a container, add utility to NVIDIA_DRIVER_CAPABILITIES")
            return
        reading = card.read()
        counter = "no energy counter" if card.energy_mj() is None else "an energy counter"
        yield Diagnosis("ok", "NVML", f"{reading.clock_mhz} MHz, {reading.temperature_c} C, {counter}")
        if reading.throttles:
            causes = " and ".join(sorted(reading.throttles))
            yield Diagnosis("warning", "NVML", f"the card is throttled by {causes}", "check its cooling and its load")
        if count := card.strangers(own=0):
            yield Diagnosis("warning", "NVML", f"other processes on the card: {count}", "nvidia-smi lists them")
