"""The fork server, and the workers that it forks. All of this runs outside the caller's process.

The caller's own process is never forked: a child would inherit its locks and a dead copy of torch's thread pool.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from tunefork._system.workers import become_worker

from ..failure import Failure
from ..resolve import resolve
from .channel import adopt, receive, send
from .waiting import readable

# A server with no workers ends after this long.
IDLE_S = 30.0
_PR_SET_PDEATHSIG = 1


def serve(requests_fd: int, parent: int, preload: list[str]) -> NoReturn:
    """Fork a worker for each request: three file descriptors, for its calls, its leash and its output.

    The server kills a worker when the other end of its leash closes, and writes the exit code to the leash.
    """
    _reset_signals()
    become_worker()
    for path in preload:
        # A worker that needs what failed here meets the same error, and can report it.
        with contextlib.suppress(Exception):
            loaded = resolve(path)
            if callable(loaded):
                loaded()
    # The collector was off for the imports. If it looked at them in a worker, it would copy all their pages.
    gc.freeze()
    gc.enable()
    requests = adopt(requests_fd)
    wake, wake_signal = socket.socketpair()
    wake_signal.setblocking(False)
    signal.set_wakeup_fd(wake_signal.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    leashes: dict[int, socket.socket] = {}
    killed: set[int] = set()
    busy_at = time.monotonic()
    # The parent's own forks can keep its sockets open after it dies, so its pid is watched too.
    while os.getppid() == parent and time.monotonic() - busy_at < IDLE_S:
        watched = select.poll()
        for source in (requests, wake, *(leash for pid, leash in leashes.items() if pid not in killed)):
            watched.register(source, select.POLLIN)
        ready = {fd for fd, _ in watched.poll(200)}
        if wake.fileno() in ready:
            wake.recv(4096)
        for pid, leash in list(leashes.items()):
            ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if ended or leash.fileno() in ready:
                _kill(pid)
                killed.add(pid)
            if ended:
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                with leashes.pop(pid), contextlib.suppress(OSError):
                    leash.sendall(str(code).encode())
                killed.discard(pid)
        if requests.fileno() in ready:
            _, fds, _, _ = socket.recv_fds(requests, 1, 3)
            if not fds:
                break
            calls, new_leash, output = fds
            server = os.getpid()
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited in (requests, wake, wake_signal, *leashes.values()):
                    inherited.close()
                os.close(new_leash)
                _work(server, calls, output)
            leashes[pid] = adopt(new_leash)
            os.close(calls)
            os.close(output)
        if leashes:
            busy_at = time.monotonic()
    for pid in leashes:
        _kill(pid)
    for pid in leashes:
        os.waitpid(pid, 0)
    os._exit(0)


def _reset_signals() -> None:
    """Undo what the owner has ignored or blocked. With SIGCHLD ignored, a compiler that fails would seem to succeed."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python ignores these itself.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _kill(pid: int) -> None:
    """Kill a worker, and its process group: a compiler that it started, say."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _work(server: int, calls_fd: int, output: int) -> NoReturn:
    """Make the service that the first message names, then answer calls of its methods."""
    code = 1
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != server:
            os._exit(1)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.set_inheritable(calls_fd, False)
        calls = adopt(calls_fd)
        folder, path, environment, start_environment, niceness, eager, service_path, args = receive(calls)
        with contextlib.suppress(OSError):
            os.chdir(folder)
        sys.path[:] = path
        os.environ.clear()
        os.environ.update(environment)
        os.nice(niceness)
        services: list[Any] = []
        with _variables(start_environment):
            _answer(calls, lambda: services.append(resolve(service_path)(*args)))
        patience = None
        while services and readable([calls], patience, eager):
            method, args, patience = receive(calls)
            _answer(calls, getattr(services[0], method), *args)
        code = 0
    except EOFError:
        code = 0
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(earlier)


def _answer(calls: socket.socket, method: Any, *args: Any) -> None:
    try:
        reply = method(*args)
    except Exception as error:
        reply = Failure.of("launch_error", error)
    send(calls, reply)
