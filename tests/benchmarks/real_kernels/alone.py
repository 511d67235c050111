"""Builds calls with Triton alone, each in a process that has built no other call and has never imported tunefork."""

import concurrent.futures
import multiprocessing
import os
import signal
import sys
import tempfile

import attrs
import triton

LIMIT_S = 120
_FORK = multiprocessing.get_context("fork")
_calls = []


@attrs.frozen
class Build:
    cubin: bytes
    ptx: str
    cached: bool
    """Whether Triton found it in the cache under its own key, and so compiled nothing."""
    stages_us: dict[str, int]


class Refused(Exception):
    """Triton did not compile the call."""


class TritonAlone:
    """Holds a fork of this process as it is now. That one forks again for each build."""

    def __init__(self, calls):
        assert "tunefork" not in sys.modules
        _calls[:] = calls
        self._server = concurrent.futures.ProcessPoolExecutor(1, _FORK)
        self._server.submit(_warm_up).result()  # The first task makes the fork.

    def build(self, call, cache):
        return self._server.submit(_build_in_fork, _calls.index(call), cache).result()

    def close(self):
        self._server.shutdown()


@triton.jit
def _nothing(unused):
    pass


def _warm_up():
    """A process's first compile imports the compiler and hashes Triton's files, which would count as front end."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        _nothing.run(2, grid=None, warmup=True)


def _build_in_fork(index, cache):
    receiver, sender = _FORK.Pipe(duplex=False)
    child = _FORK.Process(target=_build, args=(_calls[index], cache, sender))
    child.start()
    sender.close()
    try:
        outcome = receiver.recv()
    except EOFError:
        outcome = Refused(f"the compiler crashed, or took over {LIMIT_S} s")
    child.join()
    if isinstance(outcome, Refused):
        raise outcome
    return outcome


def _build(call, cache, sender):
    signal.alarm(LIMIT_S)
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    events = []
    triton.knobs.compilation.listener = lambda **event: events.append(event)
    try:
        compiled = call.jitted.run(*call.args, grid=None, warmup=True, **call.final_kwargs)
    except Exception as error:
        while error.__cause__ is not None:
            error = error.__cause__
        sender.send(Refused(last_line(error)))
        return
    [event] = events
    stages_us = {"front end": event["times"].ir_initialization, **dict(event["times"].lowering_stages)}
    sender.send(Build(compiled.asm["cubin"], compiled.asm["ptx"], event["cache_hit"], stages_us))


def last_line(error):
    line = str(error).strip().rpartition("\n")[2]
    return f"{type(error).__name__}: {line}"[:200]
