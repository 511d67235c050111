"""The connection to Ray. A process has at most one, so runs share it, and one that the user made is only borrowed."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import threading
import urllib.parse
from collections.abc import Iterator
from unittest import mock

import attrs
import ray

from tunefork import UsageError

_CONNECT_S = 5.0


@attrs.define
class _Connection:
    """The connection to Ray that tunefork made in this process, and how many runs are using it."""

    lock: threading.Lock = attrs.Factory(threading.Lock)
    users: int = 0
    address: str | None = None
    undo: contextlib.ExitStack = attrs.Factory(contextlib.ExitStack)


_OURS = _Connection()


@contextlib.contextmanager
def connected(address: str | None, wait_s: float) -> Iterator[None]:
    """Leaves the process as it was: connected to the user's cluster, or to none."""
    with _OURS.lock:
        if not ray.is_initialized():
            _OURS.undo, _OURS.address = _connect(address, wait_s), address
        elif not (_OURS.users and address == _OURS.address):
            _require_same(address)
        _OURS.users += 1
    try:
        yield
    finally:
        with _OURS.lock:
            _OURS.users -= 1
            if not _OURS.users:
                _OURS.undo.close()


def require_reachable(address: str, wait_s: float) -> None:
    """Raise if nothing answers at `address`. Ray itself would try a dead address for minutes."""
    if address != "auto":
        try:
            socket.create_connection(_split(address), min(wait_s, _CONNECT_S)).close()
        except OSError as error:
            raise UsageError(f"no Ray cluster answers at {address}: {error}") from None


@contextlib.contextmanager
def keeping_to_this_host() -> Iterator[None]:
    """Nodes that start in the block use the loopback address, and have no API server.

    Ray has no option for either. With the dashboard and usage statistics off it still starts that server, which asks
    the metadata services of three clouds where it is running.
    """
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        contextlib.ExitStack() as stack,
    ):
        for name, value in variables.items():
            if name in os.environ:
                stack.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                stack.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield


def _connect(address: str | None, wait_s: float) -> contextlib.ExitStack:
    if address is not None:
        require_reachable(address, wait_s)
    with contextlib.ExitStack() as undo:
        undo.callback(_restore_sigterm, signal.getsignal(signal.SIGTERM))
        undo.callback(ray.shutdown)
        try:
            if address is None:
                with keeping_to_this_host():
                    ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
            else:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            what = "start a local Ray" if address is None else f"join the Ray cluster at {address}"
            raise UsageError(f"cannot {what}: {error}") from error
        return undo.pop_all()


def _restore_sigterm(handler: object) -> None:
    if (callable(handler) or isinstance(handler, int)) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _require_same(address: str | None) -> None:
    if address in (None, "auto"):
        return
    assert address is not None
    current = ray.get_runtime_context().gcs_address
    (host, port), (current_host, current_port) = _split(address), _split(current)
    with contextlib.suppress(OSError):
        if port == current_port and (host in (current_host, "localhost") or socket.gethostbyname(host) == current_host):
            return
    raise UsageError(f"this process is connected to the Ray at {current}, not {address}: leave out address= to use it")


def _split(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise UsageError(f"address must be host:port or auto, not {address!r}")
