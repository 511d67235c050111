"""The contract for `kit.Hardware`: a device's memory, its sharing between processes, and its timer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest

from ..kit import Hardware, Worker

_SIZE = 1 << 16


class _Guest:
    """Zeroes the start of another process's memory."""

    def __init__(self, kind: type[Hardware], device: Any) -> None:
        self._hardware = kind(device, False)

    def zero(self, handle: Any) -> None:
        hardware = self._hardware
        with hardware.current():
            address = hardware.open(handle)
            hardware.zero(address, 8)
            hardware.synchronize()
            hardware.close(address)


class HardwareContract:
    """The tests that every `kit.Hardware` must pass.

    Give it a fixture `hardware`: an instance of a `kit.Hardware` for a device that is there, made with torch.
    """

    @pytest.fixture
    def memory(self, hardware: Hardware) -> Iterator[tuple[int, Any]]:
        """An address, and its bytes, which are all 7."""
        with hardware.current():
            address = hardware.allocate(_SIZE)
            yield address, hardware.tensor(address, _SIZE).fill_(7)
            hardware.synchronize()
            hardware.release()
            hardware.free(address)

    def test_it_zeroes_and_copies_just_what_it_is_asked_to(self, hardware: Hardware, memory: Any) -> None:
        address, tensor = memory
        hardware.zero(address + 4, 8)
        hardware.copy(address + 16, address + 3, 3)
        hardware.synchronize()
        assert tensor[:20].tolist() == [7] * 4 + [0] * 8 + [7] * 5 + [0, 0, 7]

    def test_a_worker_without_torch_shares_its_memory(self, hardware: Hardware, memory: Any) -> None:
        address, tensor = memory
        hardware.synchronize()
        variables = hardware.start_environment()
        worker = Worker(f"{__name__}:_Guest", type(hardware), hardware.device, start_environment=variables)
        with contextlib.closing(worker):
            worker.call("zero", hardware.handle(address), timeout_s=60)
        assert tensor[:9].tolist() == [0] * 8 + [7]

    def test_asking_for_too_much_is_a_memory_error(self, hardware: Hardware, memory: Any) -> None:
        with pytest.raises(MemoryError):
            hardware.allocate(max(1 << 50, 2 * hardware.free_bytes()))

    def test_it_prepares_and_times_each_call(self, hardware: Hardware, memory: Any) -> None:
        log: list[str] = []

        def call() -> None:
            log.append("call")
            hardware.zero(memory[0], _SIZE)

        def prepare() -> Any:
            log.append("prepare")
            return call

        spans_us = hardware.spans_us(prepare, 3)
        assert log == ["prepare", "call"] * 3
        assert [0 <= span_us < 60e6 for span_us in spans_us] == [True] * 3

    def test_a_checksum_if_it_has_one_sees_any_change(self, hardware: Hardware, memory: Any) -> None:
        address, tensor = memory
        worker_side = type(hardware)(hardware.device, False)
        # Single bytes, the same word in other places, and changes that cancel in a sum or an exclusive or.
        changes = [{}, {}, {0: 8}, {8: 8}, {_SIZE // 2: 8}, {_SIZE - 1: 8}, {0: 8, 8: 6}, {0: 6, 8: 8}, {0: 8, 8: 8}]
        sums = []
        for change in changes:
            tensor.fill_(7)
            for at, value in change.items():
                tensor[at] = value
            hardware.synchronize()
            with worker_side.current():
                sums.append(worker_side.checksum(address, _SIZE))
        assert set(sums) == {None} or (sums[0] == sums[1] and len(set(sums)) == len(changes) - 1)
