"""A program cannot tell that one of its calls was tuned."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import tunefork


def squared(x, rows):
    return torch.cat([part @ x for part in x.split(rows)])


def tuned(reference=lambda x: x @ x, **settings):
    """In this process, where the reference is within reach of all that the program has set up."""
    settings = {"provider": "cpu:isolate=false", "store": False, **settings}
    return tunefork.autotune(tunefork.Space(rows=[2, 4]), reference=reference, **settings)(squared)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **kwargs or {})


class Products(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in ("matmul", "copy_", "equal"):
            self.seen.append(func)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [Operators, Products])
def test_a_mode_sees_the_same_in_a_first_call_as_in_a_second(mode):
    fn, x = tuned(), torch.randn(4, 4)
    with mode() as first:
        fn(x)
    with mode() as second:
        fn(x)
    assert first.seen == second.seen != []


def test_a_flop_counter_counts_one_call():
    with FlopCounterMode(display=False) as counter:
        tuned()(torch.randn(4, 4))
    assert counter.get_total_flops() == 2 * 4**3


def test_saved_tensor_hooks_get_only_the_programs_tensors():
    fn, x, counts = tuned(), torch.randn(4, 4, requires_grad=True), []
    for _ in range(2):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each, saved=saved: saved.append(1) or each, lambda x: x):
            fn(x)
        counts.append(len(saved))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("provider", ["cpu", "cpu:isolate=false"])
def test_a_reference_keeps_what_decides_the_answer(provider):
    def reference(x):
        assert (torch.is_autocast_enabled("cpu"), torch.is_grad_enabled()) == (True, False)
        return x @ x

    with torch.autocast("cpu"), torch.no_grad():
        tuned(reference, provider=provider)(torch.randn(4, 4))
        assert torch.is_autocast_cache_enabled()


@pytest.mark.parametrize("kind", [TimeoutError, SystemExit, tunefork.UsageError])
def test_what_a_signal_handler_raises_reaches_the_program_and_the_key_stays_open(kind):
    error, signals = kind("time is up"), [signal.SIGUSR1]

    def handler(*_):
        raise error

    def check(actual, expected):
        if signals:
            signal.raise_signal(signals.pop())

    fn, x, before = tuned(check=check, provider="cpu"), torch.randn(4, 4), signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind) as caught:
            fn(x)
        assert (caught.value, signal.getsignal(signal.SIGUSR1)) == (error, handler)
    finally:
        signal.signal(signal.SIGUSR1, before)
    fn(x)
    assert [result.checked for result in fn.results.values()] == ["reference"]


def test_an_event_loop_gets_a_signal_that_came_during_tuning():
    def reference(x):
        os.kill(os.getpid(), signal.SIGUSR1)
        return x @ x

    async def serve():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        tuned(reference)(torch.randn(4, 4))
        return await asyncio.wait_for(heard.wait(), 30)

    assert asyncio.run(serve())


FORKING = """
    import os, sys, threading, numpy, tunefork

    inside, may_go_on, parent = threading.Event(), threading.Event(), os.getpid()

    def check(actual, expected):
        if os.getpid() == parent:
            inside.set()
            may_go_on.wait()

    @tunefork.autotune(tunefork.Space(rows=[64, 256]), reference=lambda x: 2 * x, check=check)
    def doubled(x, rows):
        return numpy.concatenate([2 * x[start : start + rows] for start in range(0, len(x), rows)])

    def fork():
        if (child := os.fork()) == 0:
            os._exit(int(doubled(numpy.ones((1024, 512))).mean()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    if sys.argv[1] == "during":
        (tuning := threading.Thread(target=doubled, args=(numpy.ones((512, 512)),))).start()
        inside.wait()
        fork()
        may_go_on.set()
        tuning.join()
    else:
        may_go_on.set()
        doubled(numpy.ones((512, 512)))
        fork()
    print(len(doubled.results))
"""


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_child_forked_during_or_after_tuning_tunes_a_key_of_its_own(tmp_path, when):
    (tmp_path / "program.py").write_text(textwrap.dedent(FORKING))
    command, environment = [sys.executable, "program.py", when], {**os.environ, "OMP_NUM_THREADS": "2"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["2", "1"], done.stderr
