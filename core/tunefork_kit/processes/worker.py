"""Disposable processes, as their owner sees them."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tunefork._errors import TuneforkError
from tunefork._system.slices import slices

from ..failure import Failure
from .channel import receive, send, send_fds, socket_pair
from .waiting import readable

# Start-up is not a candidate's time, but it has a limit too. Importing torch from a network disk can take minutes.
START_TIMEOUT_S = 300.0
_TICK_S = 0.05
_OUTPUT_TAIL = 1200
# Libraries read these as they are imported, so a change needs a new server. All others are set for each worker.
_IMPORT_TIME_VARIABLES = (
    "TRITON",
    "TORCH",
    "PYTORCH",
    "CUDA",
    "HIP",
    "ROCR",
    "OMP",
    "MKL",
    "OPENBLAS",
    "LD_",
    "PYTHON",
)
_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; import json; "
    "from tunefork_kit.processes.fork_server import serve; serve(int(sys.argv[1]), *json.loads(sys.argv[2]))"
)

Meanwhile = Callable[[], object] | None
"""Work for the owner to do once it has sent a call, and before it waits for the answer."""


class WorkerUnavailable(TuneforkError):
    """A worker could not be started. No candidate is to blame."""


class Worker:
    """A process that holds one object, the service, and answers calls of its methods.

    It is forked from a clean server that has imported `preload` (each a `module`, or a `module:function` to call).
    It has its owner's folder, `sys.path` and environment, never runs `__main__`, and never outlives its owner.
    Making one returns at once, so that it starts while the owner does other work. With `eager`, both sides
    spin for 2 ms before they sleep, which makes a run of short calls quicker.

    The variables in `start_environment` are set only while the service is made. They are for a device's driver, which
    reads them once.
    """

    def __init__(
        self,
        service: str,
        *args: Any,
        preload: Sequence[str] = (),
        niceness: int = 0,
        eager: bool = False,
        start_environment: Mapping[str, str] | None = None,
    ) -> None:
        self._preload, self._eager = tuple(preload), eager
        self._environment = dict(os.environ)
        environments = self._environment, dict(start_environment or {})
        self._greeting = (os.getcwd(), _search_path(), *environments, niceness, eager, service, args)
        self._ready = False
        self._start()

    def _start(self) -> None:
        self._calls, their_calls = socket_pair()
        self._leash, their_leash = socket_pair()
        self._output = os.fdopen(os.memfd_create("tunefork-output"), "ab", buffering=0)
        with their_calls, their_leash:
            fds = [their_calls.fileno(), their_leash.fileno(), self._output.fileno()]
            self._server = _DEPOT.request(self._preload, fds)
        with contextlib.suppress(ConnectionError):
            send(self._calls, self._greeting)

    @property
    def closed(self) -> bool:
        return self._calls.fileno() < 0

    @property
    def alive(self) -> bool:
        return not self.closed and not readable([self._leash], 0)

    def wait_ready(self, watch: Callable[[float], None] | None = None) -> None:
        """Wait until the service is made, or raise `WorkerUnavailable`."""
        retried = False
        while not self._ready:
            try:
                self._receive(START_TIMEOUT_S, watch)
                self._ready = True
            except Failure as failure:
                self.close()
                # An idle server may have ended just as it was asked.
                if retried or failure.status != "crash":
                    raise WorkerUnavailable(f"a worker could not start: {failure}{self._server.output()}") from None
                retried = True
                self._start()

    def call(
        self,
        method: str,
        *args: Any,
        timeout_s: float,
        watch: Callable[[float], None] | None = None,
        meanwhile: Meanwhile = None,
    ) -> Any:
        """The result of the service's method. Any other outcome is a `Failure`; `alive` tells if the worker is left.

        `watch` is called with the seconds waited so far, 20 times a second. If it or `meanwhile` raises, the worker is
        killed.
        """
        return self._call(method, args, timeout_s, watch, None, meanwhile)

    def park(self, key: Hashable, method: str, idle_s: float) -> None:
        """Call `method` one last time, then keep the worker for `Worker.parked(key)`. It ends after `idle_s`."""
        with contextlib.suppress(Failure):
            if self.alive and self._ready and self._call(method, (), 10.0, None, idle_s + 1) and idle_s > 0:
                _DEPOT.park(key, self, idle_s)
                return
        self.close()

    @staticmethod
    def parked(key: Hashable) -> Worker | None:
        """The worker that was parked under `key`, unless the environment has changed: a compiler may read any of it."""
        worker = _DEPOT.unpark(key)
        if worker is not None and worker._environment != dict(os.environ):
            worker.close()
            return None
        return worker

    def close(self, waits: bool = True) -> None:
        """Kill the worker and all that it started. If it `waits`, they are then gone, with their device memory."""
        if self.closed:
            return
        self._calls.close()
        with contextlib.suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)
        # If it is not ready, the server may still be importing, and kills the worker as soon as it forks.
        if waits and self._ready:
            with slices.unattended():
                readable([self._leash], 30)
        self._leash.close()
        self._output.close()

    def _call(
        self,
        method: str,
        args: tuple[Any, ...],
        timeout_s: float,
        watch: Callable[[float], None] | None,
        patience_s: float | None,
        meanwhile: Meanwhile = None,
    ) -> Any:
        if self.closed:
            raise Failure("crash", "the worker has ended")
        self.wait_ready()
        self._output.truncate(0)
        with contextlib.suppress(ConnectionError):  # A dead worker shows in what follows.
            send(self._calls, (method, args, patience_s))
        try:
            if meanwhile is not None:
                meanwhile()
        except BaseException:
            self.close()
            raise
        return self._receive(timeout_s, watch)

    def _receive(self, timeout_s: float, watch: Callable[[float], None] | None) -> Any:
        with slices.unattended():
            return self._reply(timeout_s, watch)

    def _reply(self, timeout_s: float, watch: Callable[[float], None] | None) -> Any:
        started = time.monotonic()
        try:
            while not (ready := readable([self._calls, self._leash], min(_TICK_S, timeout_s), self._eager)):
                waited = time.monotonic() - started
                if waited >= timeout_s:
                    raise Failure("timeout", f"still running after {timeout_s:.3g} s")
                if watch is not None:
                    watch(waited)
            try:
                if self._calls not in ready:
                    raise EOFError
                reply = receive(self._calls)
            except (EOFError, ConnectionError):
                raise Failure("crash", self._cause_of_death() + self._last_words()) from None
        except BaseException:
            self.close()
            raise
        if isinstance(reply, Failure):
            if reply.status == "crash":  # The service says that it is beyond use.
                reply = Failure("crash", reply.message + self._last_words())
                self.close()
            raise reply
        return reply

    def _cause_of_death(self) -> str:
        text = b""
        with contextlib.suppress(OSError):
            text = self._leash.recv(16) if readable([self._leash], 30) else b""
        if not text:
            return "the worker ended with its server"
        if (code := int(text)) >= 0:
            return f"the worker exited with code {code}"
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return f"the worker was killed by {name}" + (" (out of memory?)" if code == -signal.SIGKILL else "")

    def _last_words(self) -> str:
        return _tail(self._output.fileno())


def _tail(fd: int) -> str:
    start = max(0, os.fstat(fd).st_size - _OUTPUT_TAIL)
    lines = os.pread(fd, _OUTPUT_TAIL, start).decode(errors="replace").strip().splitlines()
    return "".join(f"\n{line}" for line in (lines[1:] if start and len(lines) > 1 else lines))


def _search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def _import_time_environment() -> Hashable:
    return frozenset(item for item in os.environ.items() if item[0].startswith(_IMPORT_TIME_VARIABLES))


class _Server:
    """A fork server, as its owner sees it. The depot starts one for each set of preloaded modules."""

    def __init__(self, preload: tuple[str, ...]) -> None:
        self.requests, theirs = socket_pair(socket.SOCK_SEQPACKET)
        self._output = os.fdopen(os.memfd_create("tunefork-output"), "ab", buffering=0)
        settings = [str(theirs.fileno()), json.dumps([os.getpid(), preload]), *_search_path()]
        with theirs:
            try:
                # A session of its own keeps Ctrl-C from reaching workers, which would look like a crash.
                self.process = subprocess.Popen(
                    [sys.executable, "-u", "-c", _BOOT, *settings],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                raise WorkerUnavailable(f"a worker could not start: {error}") from error
        # Reaps it when it ends of idleness.
        threading.Thread(target=self.process.wait, name="tunefork-server", daemon=True).start()

    def output(self) -> str:
        return "" if self._output.closed else _tail(self._output.fileno())

    def stop(self) -> None:
        self.requests.close()
        try:
            self.process.wait(0.2)
        except subprocess.TimeoutExpired:  # It is still importing.
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self._output.close()


class _Depot:
    """The servers and parked workers of this process. They outlast a run so that the next one starts warm."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._servers: dict[Hashable, _Server] = {}
        self._parked: dict[Hashable, tuple[Worker, float]] = {}

    def request(self, preload: tuple[str, ...], fds: list[int]) -> _Server:
        key = (preload, _import_time_environment())
        with self._lock:
            for ended in [each for each, server in self._servers.items() if server.process.returncode is not None]:
                self._servers.pop(ended).stop()
            if key in self._servers:
                with contextlib.suppress(OSError):
                    send_fds(self._servers[key].requests, fds)
                    return self._servers[key]
                self._servers.pop(key).stop()
            server = self._servers[key] = _Server(preload)
            with contextlib.suppress(OSError):  # The worker's owner finds out as it waits.
                send_fds(server.requests, fds)
            return server

    def park(self, key: Hashable, worker: Worker, idle_s: float) -> None:
        with self._lock:
            earlier, self._parked[key] = self._parked.get(key), (worker, time.monotonic() + idle_s)
        if earlier:
            earlier[0].close()

    def unpark(self, key: Hashable) -> Worker | None:
        with self._lock:
            worker, until = self._parked.pop(key, (None, 0.0))
        if worker is not None and not (worker.alive and time.monotonic() < until):
            worker.close()
            return None
        return worker

    def stop(self) -> None:
        while self._parked:
            self._parked.popitem()[1][0].close()
        while self._servers:
            self._servers.popitem()[1].stop()


_DEPOT = _Depot()
slices.at_exit.append(_DEPOT.stop)
os.register_at_fork(after_in_child=_DEPOT.forget)
