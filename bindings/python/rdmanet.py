"""Byte streams over RDMA, through librdmanet. Addresses are as in "rdma://node7:9000".

dial and listen return a Socket, which has the methods of socket.socket that a stream needs.
open_connection and start_server are asyncio's. Every failure is an OSError.

The library is loaded at the first call, and cannot be used in a process forked after that.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import errno
import functools
import io
import math
import socket
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Union, cast

__all__ = ["Socket", "available", "device", "dial", "listen", "open_connection", "rate", "start_server"]

_Bytes = Union[bytes, bytearray, memoryview]
_HOST = 0  # RDMANET_HOST
_NAME_MAX = 128  # RDMANET_NAME_MAX
_READABLE = 1  # RDMANET_READABLE
_SLICE = 0.1  # Python handles signals only between calls, so no call waits more seconds than this
_MAX_COPY = 1 << 18  # the most that one send copies of a read-only view


@functools.cache
def _lib() -> ctypes.CDLL:
    lib = ctypes.CDLL("librdmanet.so.0")
    for transfer in lib.rdmanet_read, lib.rdmanet_write:
        transfer.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        transfer.restype = ctypes.c_ssize_t
    for name in lib.rdmanet_local_address, lib.rdmanet_remote_address, lib.rdmanet_device:
        name.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t]
    lib.rdmanet_rate.restype = ctypes.c_int64
    lib.rdmanet_last_error.restype = ctypes.c_char_p
    return lib


def _check(result: int) -> int:
    if result < 0:
        raise OSError(-result, _lib().rdmanet_last_error().decode(errors="replace"))
    return result


def _name(function: Callable[..., int], handle: int) -> str:
    buffer = ctypes.create_string_buffer(_NAME_MAX)
    _check(function(handle, buffer, _NAME_MAX))
    return buffer.value.decode()


def _encode(address: str) -> bytes:
    if "\0" in address:
        raise ValueError("the address contains a null character")
    return address.encode()


def _start_of(view: memoryview) -> int:
    """Returns the address of a writable view's bytes, which stay there until it is released.

    Callers release it with a with statement. Otherwise an exception's traceback would keep it, and
    the handler could not resize the bytearray, as asyncio's does.
    """
    return ctypes.addressof(ctypes.c_char.from_buffer(view)) if view else 0


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.partition("://")[2].rpartition(":")
    return host.strip("[]"), int(port)


class Socket:
    """A connection or a listener. Other threads run while it waits, and close wakes them."""

    family, type, proto = socket.AF_UNSPEC, socket.SOCK_STREAM, 0

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._timeout: float | None = None

    def settimeout(self, timeout: float | None) -> None:
        """Sets the seconds until a call raises TimeoutError. With 0 it raises BlockingIOError."""
        if timeout is not None and not timeout >= 0:
            raise ValueError("the timeout is out of range")
        self._timeout = timeout

    def gettimeout(self) -> float | None:
        return self._timeout

    def setblocking(self, flag: bool) -> None:
        self.settimeout(None if flag else 0.0)

    def _deadline(self) -> float:
        return math.inf if self._timeout is None else time.monotonic() + self._timeout

    def _call(self, deadline: float, function: Callable[..., int], *args: object) -> int:
        if self._timeout == 0:
            return _check(function(self._handle, *args, 0))
        while True:
            wait = min(deadline - time.monotonic(), _SLICE)
            result = function(self._handle, *args, max(1, math.ceil(wait * 1000)))
            if result != -errno.ETIMEDOUT or time.monotonic() >= deadline:
                return _check(result)

    def _take(self, function: Callable[..., int], *args: object) -> int:
        """Is _call for a read or an accept, whose result would be lost if a signal's handler raised.

        So all but the first millisecond of waiting is done by a call that takes nothing.
        """
        deadline, timeout = self._deadline(), 0 if self._timeout == 0 else 1
        while (result := function(self._handle, *args, timeout)) == -errno.ETIMEDOUT:
            self._call(deadline, _lib().rdmanet_wait, _READABLE)
        return _check(result)

    def listen(self, backlog: int = 0) -> None:
        """Does nothing, since a listener already listens. asyncio calls it."""

    def accept(self) -> tuple[Socket, tuple[str, int]]:
        conn = Socket(self._take(_lib().rdmanet_accept))
        return conn, conn.getpeername()

    def recv(self, size: int) -> bytes:
        buffer = bytearray(size)
        return bytes(memoryview(buffer)[: self.recv_into(buffer)])

    def recv_into(self, buffer: bytearray | memoryview, size: int = 0) -> int:
        with memoryview(buffer).cast("B") as view:
            if not 0 <= size <= len(view):
                raise ValueError("the size is negative, or larger than the buffer")
            return self._take(_lib().rdmanet_read, _start_of(view), size or len(view))

    def _send(self, deadline: float, view: memoryview, start: int) -> int:
        if view.readonly:  # ctypes cannot point to such a buffer
            view, start = memoryview(bytearray(view[start : start + _MAX_COPY])), 0
        return self._call(deadline, _lib().rdmanet_write, _start_of(view) + start, len(view) - start)

    def send(self, data: _Bytes) -> int:
        with memoryview(data).cast("B") as view:
            return self._send(self._deadline(), view, 0)

    def sendmsg(self, buffers: Iterable[_Bytes]) -> int:
        """Sends a start of the first buffer that has bytes. asyncio calls it from Python 3.12 on."""
        return self.send(next((data for data in buffers if data), b""))

    def sendall(self, data: _Bytes) -> None:
        deadline, sent = self._deadline(), 0
        with memoryview(data).cast("B") as view:
            while (sent := sent + self._send(deadline, view, sent)) < len(view):
                if self._timeout and time.monotonic() >= deadline:
                    raise TimeoutError(errno.ETIMEDOUT, "write: the timeout has passed")

    def makefile(self, mode: str = "rb") -> io.BufferedReader | io.BufferedWriter:
        """Returns a buffered binary file. Closing it leaves the socket open."""
        if mode not in ("rb", "wb"):
            raise ValueError('the mode must be "rb" or "wb"')
        return io.BufferedReader(_RawIO(self)) if mode == "rb" else io.BufferedWriter(_RawIO(self))

    def shutdown(self, how: int) -> None:
        """Ends the stream to the peer, with SHUT_WR or SHUT_RDWR. Reading goes on."""
        if how != socket.SHUT_RD:
            _check(_lib().rdmanet_close_write(self._handle))

    def close(self) -> None:
        """Raises OSError if a blocking socket cannot confirm that the peer has all that was sent."""
        handle, self._handle = self._handle, -1
        if handle != -1:
            _check(_lib().rdmanet_close(handle))

    def fileno(self) -> int:
        """Returns a descriptor for select and its kin, which is good for nothing else."""
        return -1 if self._handle == -1 else _check(_lib().rdmanet_fd(self._handle))

    def getsockname(self) -> tuple[str, int]:
        return _host_and_port(self.local_address)

    def getpeername(self) -> tuple[str, int]:
        return _host_and_port(self.remote_address)

    @property
    def local_address(self) -> str:
        """This end's address. A connection's scheme is the network that carries it."""
        return _name(_lib().rdmanet_local_address, self._handle)

    @property
    def remote_address(self) -> str:
        return _name(_lib().rdmanet_remote_address, self._handle)

    def __enter__(self) -> Socket:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.suppress(*([OSError] if kind else [])):  # the first error says more
            self.close()

    def __del__(self) -> None:
        if self._handle != -1:
            _lib().rdmanet_finish_dial(self._handle, 0)  # after a timeout of 0, close does not wait
            _lib().rdmanet_close(self._handle)


class _RawIO(io.RawIOBase):
    def __init__(self, sock: Socket) -> None:
        self._sock = sock

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._sock.recv_into(buffer)

    def write(self, data: Any) -> int:
        return self._sock.send(data)


def available() -> bool:
    """Reports whether this host can use RDMA. If not, device() raises the reason."""
    return bool(_lib().rdmanet_available() == 0)


def device(conn: Socket | None = None) -> str:
    """Returns the name of a connection's RDMA device, or of the host's fastest."""
    return _name(_lib().rdmanet_device, conn._handle if conn else _HOST)


def rate(conn: Socket | None = None) -> int:
    """Returns the bits per second of that device's port, or 0 if they are unknown."""
    return _check(_lib().rdmanet_rate(conn._handle if conn else _HOST))


def _start_dial(address: str) -> Socket:
    return Socket(_check(_lib().rdmanet_dial(_encode(address), 0)))


def dial(address: str, timeout: float | None = None) -> Socket:
    """Connects to address. The timeout stays set, as with socket.create_connection."""
    with contextlib.ExitStack() as on_failure:
        conn = on_failure.enter_context(_start_dial(address))
        conn.settimeout(timeout)
        if timeout != 0:
            conn._call(conn._deadline(), _lib().rdmanet_finish_dial)
        on_failure.pop_all()
    return conn


def listen(address: str) -> Socket:
    return Socket(_check(_lib().rdmanet_listen(_encode(address))))


async def open_connection(address: str, **options: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Is asyncio.open_connection, and passes on its options, such as limit and ssl."""
    loop, dialled = asyncio.get_running_loop(), asyncio.Event()
    with contextlib.ExitStack() as on_failure:
        conn = on_failure.enter_context(_start_dial(address))
        loop.add_writer(conn.fileno(), dialled.set)
        try:
            await dialled.wait()
        finally:
            loop.remove_writer(conn.fileno())
        _check(_lib().rdmanet_finish_dial(conn._handle, 0))
        on_failure.pop_all()
    return await asyncio.open_connection(sock=cast(socket.socket, conn), **options)


async def start_server(
    on_connection: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None],
    address: str,
    **options: Any,
) -> asyncio.Server:
    """Is asyncio.start_server, and passes on its options."""
    return await asyncio.start_server(on_connection, sock=cast(socket.socket, listen(address)), **options)
