"""Sockets between a process and its workers, which no setting of the program affects."""

from __future__ import annotations

import array
import fcntl
import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("Q")


def socket_pair(kind: int = socket.SOCK_STREAM) -> tuple[socket.socket, socket.socket]:
    """Two connected sockets. Neither takes the number of a standard stream that the program has closed."""
    one, other = socket.socketpair(socket.AF_UNIX, kind)
    with one, other:
        return adopt(fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, 3)), adopt(fcntl.fcntl(other, fcntl.F_DUPFD_CLOEXEC, 3))


def adopt(fd: int) -> socket.socket:
    """The socket `fd`, which blocks whatever `socket.setdefaulttimeout` was told."""
    adopted = socket.socket(fileno=fd)
    adopted.setblocking(True)
    return adopted


def send(channel: socket.socket, message: object) -> None:
    """Send one message. A dead peer gives `ConnectionError`, and no SIGPIPE, which the program may not ignore."""
    data = pickle.dumps(message)
    channel.sendall(_LENGTH.pack(len(data)) + data, socket.MSG_NOSIGNAL)


def send_fds(channel: socket.socket, fds: list[int]) -> None:
    """Send file descriptors, likewise. `socket.send_fds` drops the flags that it is given."""
    channel.sendmsg([b"w"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))], socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> Any:
    """The next message. Raises `EOFError` if the peer has closed its end."""
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    return pickle.loads(_read(channel, length))


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = channel.recv_into(rest)
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return data
