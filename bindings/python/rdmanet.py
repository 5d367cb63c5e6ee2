"""Byte streams over RDMA, through librdmanet. Addresses are as in "rdma://node7:9000".

dial and listen return a Socket, which is a socket.socket. open_connection and start_server are
asyncio's. Every failure is an OSError.

The library is loaded at the first call, and cannot be used in a process forked after that.
"""

from __future__ import annotations

import array
import asyncio
import contextlib
import ctypes
import errno
import functools
import math
import os
import select
import socket
import struct
import threading
import time
import urllib.parse
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, Union, overload

if TYPE_CHECKING:
    from _typeshed import HasFileno, ReadableBuffer, WriteableBuffer

__all__ = ["Socket", "adopt", "available", "device", "dial", "listen", "open_connection", "rate", "start_server"]

_T = TypeVar("_T", bytes, int)
_Address = Union[tuple[Any, ...], str, "ReadableBuffer"]  # as socket.socket has it; only the first two work
_Ancillary = tuple[int, int, bytes]

_HOST = 0  # RDMANET_HOST
_NAME_MAX = 128  # RDMANET_NAME_MAX
_READABLE = 1  # RDMANET_READABLE
_REUSE_PORT = 1  # RDMANET_REUSE_PORT
_SLICE = 0.1  # Python handles signals only between calls, so no call waits more seconds than this
_MAX_COPY = 1 << 18  # the most that one write copies of a read-only view
_SEND_FLAGS = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL | socket.MSG_MORE  # the last two change nothing

_LINGER = socket.SOL_SOCKET, socket.SO_LINGER
_REUSEPORT = socket.SOL_SOCKET, socket.SO_REUSEPORT
_OPTIONS: dict[tuple[int, int], int] = {  # with their numbers in rdmanet.h
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE): 1,
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE): 2,
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL): 3,
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT): 4,
    _LINGER: 5,
    (socket.SOL_SOCKET, socket.SO_RCVBUF): 6,
    (socket.SOL_SOCKET, socket.SO_SNDBUF): 7,
    (socket.IPPROTO_TCP, socket.TCP_NODELAY): 8,
}
# These are only remembered. A listener always reuses its address, and the other two only time TCP's packets.
_HINTS = {(socket.SOL_SOCKET, socket.SO_REUSEADDR), (socket.IPPROTO_TCP, socket.TCP_CORK), (socket.IPPROTO_TCP, socket.TCP_QUICKACK)}
_SWITCHES = {(socket.SOL_SOCKET, socket.SO_KEEPALIVE), (socket.IPPROTO_TCP, socket.TCP_NODELAY), _REUSEPORT, *_HINTS}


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


def _error(code: int, message: str = "") -> OSError:
    return OSError(code, message or os.strerror(code))


def _name(function: Callable[..., int], handle: int) -> str:
    buffer = ctypes.create_string_buffer(_NAME_MAX)
    _check(function(handle, buffer, _NAME_MAX))
    return buffer.value.decode()


def _start_of(view: memoryview) -> int:
    """Returns the address of a writable view's bytes, which stay there until it is released.

    Callers release it with a with statement. Otherwise an exception's traceback would keep it, and
    the handler could not resize the bytearray, as asyncio's does.
    """
    return ctypes.addressof(ctypes.c_char.from_buffer(view)) if view else 0


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.partition("://")[2].rpartition(":")
    return host.strip("[]"), int(port)


def _option_value(option: tuple[int, int], value: int | ReadableBuffer | None) -> int:
    """Converts the argument of setsockopt to what rdmanet_set_option takes."""
    try:
        packed = struct.pack("i", value) if value is None or isinstance(value, int) else value
        if option == _LINGER:
            enabled, seconds = struct.unpack_from("ii", packed)
            return int(seconds) if enabled else -1
        (number,) = struct.unpack_from("i", packed)
    except struct.error as error:
        raise _error(errno.EINVAL, f"the option's value is malformed: {error}") from None
    return int(bool(number)) if option in _SWITCHES else int(number)


class Socket(socket.socket):
    """A connection or a listener. Other threads run while it waits, and close wakes them.

    A new one can connect or bind, to an address or to a host and port on its network. It has no
    descriptor until fileno is called. That makes the Unix socket of rdmanet_socket, which then
    gets all that arrives. So the family is AF_UNIX, although the addresses are hosts and ports.
    """

    _opened: int | None = None  # the handle, which is -1 once closed

    def __init__(self, network: str = "") -> None:
        # The base class's constructor would open a descriptor, so _attach calls it later.
        self._io_refs, self._closed = 0, False  # its count of open files, and whether close has been called
        self._network = network
        self._timeout = socket.getdefaulttimeout()
        self._options: dict[tuple[int, int], int] = {}  # those that the library does not hold
        self._listens = False
        self._lock = threading.RLock()  # guards changes of the handle and the descriptor

    @property
    def _handle(self) -> int:
        if self._opened is None:
            raise _error(errno.ENOTCONN)
        return self._opened

    @property
    def _fd(self) -> int:
        return super().fileno()

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_UNIX

    @property
    def type(self) -> socket.SocketKind:
        return socket.SOCK_STREAM

    def __repr__(self) -> str:
        words = ["rdmanet.Socket", "[closed]"] if self._closed else ["rdmanet.Socket"]
        with contextlib.suppress(OSError):
            words.append(f"laddr={self.local_address}")
            words.append(f"raddr={self.remote_address}")
        return f"<{' '.join(words)}>"

    # The descriptor.

    def fileno(self) -> int:
        """Returns a descriptor that carries the bytes, or a listener's connections."""
        if self._fd == -1:
            with self._lock:
                if self._fd == -1 and self._opened is None:  # asyncio asks before it connects
                    self._attach(socket.SocketType(socket.AF_UNIX).detach())
                elif self._fd == -1 and self._opened != -1:
                    self._attach(_check(_lib().rdmanet_socket(self._handle)))
        return self._fd

    def _attach(self, fd: int) -> None:
        """Makes fd the descriptor, under the number that it already has, if any."""
        if self._fd == -1:
            socket.SocketType.__init__(self, socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        else:
            os.dup2(fd, self._fd, os.get_inheritable(self._fd))
            os.close(fd)
        super().settimeout(self._timeout)

    def detach(self) -> int:
        """Gives up the descriptor. The connection lasts until that is closed, or this process ends."""
        with self._lock:
            self.fileno()
            fd = super().detach()
            self._real_close()
        return fd

    def dup(self) -> Socket:
        twin = adopt(self)
        twin.settimeout(self._timeout)
        return twin

    # Timeouts.

    def settimeout(self, timeout: float | None) -> None:
        """Sets the seconds until a call raises TimeoutError. With 0 it raises BlockingIOError."""
        if timeout is not None and not timeout >= 0:
            raise ValueError("the timeout is out of range")
        with self._lock:
            self._timeout = None if timeout is None or timeout == math.inf else float(timeout)
            if self._fd != -1:
                super().settimeout(self._timeout)

    def gettimeout(self) -> float | None:
        return self._timeout

    @property
    def timeout(self) -> float | None:
        return self._timeout

    def setblocking(self, flag: bool) -> None:
        self.settimeout(None if flag else 0.0)

    def getblocking(self) -> bool:
        return self._timeout != 0

    def _deadline(self, flags: int = 0) -> float | None:
        """Returns when a call that starts now times out, or None if it must not wait."""
        if self._timeout == 0 or flags & socket.MSG_DONTWAIT:
            return None
        return math.inf if self._timeout is None else time.monotonic() + self._timeout

    def _call(self, deadline: float | None, function: Callable[..., int], *args: object) -> int:
        if deadline is None:
            return _check(function(self._handle, *args, 0))
        while True:
            wait = min(deadline - time.monotonic(), _SLICE)
            result = function(self._handle, *args, max(1, math.ceil(wait * 1000)))
            if result != -errno.ETIMEDOUT or time.monotonic() >= deadline:
                return _check(result)

    def _take(self, deadline: float | None, function: Callable[..., int], *args: object) -> int | None:
        """Is _call for a read or an accept. It returns None if the descriptor must be asked instead.

        The result would be lost if a signal's handler raised. So all but the first millisecond of
        waiting is done by a call that takes nothing.
        """
        while self._fd == -1:
            result = function(self._handle, *args, 0 if deadline is None else 1)
            if result >= 0:
                return result
            if result == -errno.ETIMEDOUT:
                self._call(deadline, self._wait_for_handle)
            else:
                with self._lock:  # another thread may be in fileno
                    if self._fd == -1:
                        _check(result)
        return None

    def _wait_for_handle(self, handle: int, milliseconds: int) -> int:
        return 0 if self._fd != -1 else int(_lib().rdmanet_wait(handle, _READABLE, milliseconds))

    def _wait_for_descriptor(self, deadline: float | None) -> None:
        """Waits until the descriptor is readable or closed. The base class would not notice the second."""
        if self._opened is None:
            raise _error(errno.ENOTCONN)
        if (fd := self.fileno()) == -1 or deadline is None:
            return
        poll = select.poll()
        poll.register(fd, select.POLLIN)
        while self._fd != -1 and not poll.poll(1000 * max(0, min(deadline - time.monotonic(), _SLICE))):
            if time.monotonic() >= deadline:
                raise _error(errno.ETIMEDOUT, "read: the timeout has passed")

    # Connecting and listening.

    def _encode(self, address: _Address) -> bytes:
        if isinstance(address, tuple):
            host, port = address[:2]
            address = f"[{host}]:{port:d}" if ":" in host else f"{host}:{port:d}"
        if not isinstance(address, str):
            raise TypeError("the address must be a string, or a host and a port")
        if "\0" in address:
            raise ValueError("the address contains a null character")
        return (f"{self._network}://{address}" if self._network and "://" not in address else address).encode()

    def _open(self, handle: int) -> None:
        """Takes over a new handle, and gives it the options and the descriptor that came before it."""
        try:
            for option, value in self._options.items():
                if option in _OPTIONS:
                    _check(_lib().rdmanet_set_option(handle, _OPTIONS[option], value))
            if self._fd != -1:
                self._attach(_check(_lib().rdmanet_socket(handle)))
        except OSError:
            _lib().rdmanet_close(handle)
            raise
        self._opened = handle

    def connect(self, address: _Address) -> None:
        with self._lock:
            if self._listens:
                raise _error(errno.EOPNOTSUPP, "a socket that is bound can only listen")
            if self._opened is not None:
                state = -_lib().rdmanet_finish_dial(self._opened, 0)
                if state in (0, errno.EAGAIN, errno.EBADF):
                    raise _error({0: errno.EISCONN, errno.EAGAIN: errno.EALREADY}.get(state, state))
                _lib().rdmanet_close(self._opened)  # its dial has failed, so another may start
            self._open(_check(_lib().rdmanet_dial(self._encode(address), 0)))
        if self._timeout == 0:
            raise _error(errno.EINPROGRESS)
        self._call(self._deadline(), _lib().rdmanet_finish_dial)

    def connect_ex(self, address: _Address) -> int:
        try:
            self.connect(address)
        except OSError as error:
            return error.errno
        return 0

    def bind(self, address: _Address) -> None:
        """Starts to listen, since the library cannot hold a port in any other way."""
        with self._lock:
            if self._opened is not None:
                raise _error(errno.EBADF if self._opened == -1 else errno.EINVAL)
            flags = _REUSE_PORT if self._options.get(_REUSEPORT) else 0
            self._open(_check(_lib().rdmanet_listen_with(self._encode(address), flags)))
            self._listens = True

    def listen(self, backlog: int = 0) -> None:
        """Only checks that the socket is bound. The library has a backlog of its own."""
        if self._opened == -1 or not self._listens:
            raise _error(errno.EBADF if self._opened == -1 else errno.EINVAL)

    def accept(self) -> tuple[Socket, tuple[str, int]]:
        conn, deadline = Socket(), self._deadline()
        conn._opened = self._take(deadline, _lib().rdmanet_accept)
        if conn._opened is None:
            self._wait_for_descriptor(deadline)
            conn._adopt(self._accept()[0])  # type: ignore[attr-defined]
        return conn, conn.getpeername()

    def _adopt(self, fd: int) -> None:
        """Takes over a descriptor that carries a connection, even if it fails."""
        self._attach(fd)
        try:
            self._opened = _check(_lib().rdmanet_adopt(fd))
        except OSError:
            self.close()
            raise

    # Receiving.

    def _receive(self, deadline: float | None, read: Callable[[], _T]) -> _T:
        """Reads from the descriptor. That reports each failure as a reset, and only once."""
        self._wait_for_descriptor(deadline)
        try:
            result = read()
        except ConnectionResetError:
            self._raise_failure()
            raise
        if not result:
            self._raise_failure()
        return result

    def _raise_failure(self) -> None:
        result = _lib().rdmanet_read(self._handle, ctypes.create_string_buffer(1), 1, 0)
        if -result not in (errno.EBUSY, errno.EAGAIN, errno.ENOTRECOVERABLE):
            _check(result)

    def recv(self, size: int, flags: int = 0) -> bytes:
        if self._fd != -1 and size > 0:
            return self._receive(self._deadline(flags), functools.partial(super().recv, size, flags))
        buffer = bytearray(size)
        return bytes(memoryview(buffer)[: self.recv_into(buffer, 0, flags)])

    def recv_into(self, buffer: WriteableBuffer, nbytes: int = 0, flags: int = 0) -> int:
        deadline = self._deadline(flags)
        with memoryview(buffer).cast("B") as view:
            if not 0 <= nbytes <= len(view):
                raise ValueError("the size is negative, or larger than the buffer")
            if not view:
                return 0
            if flags & ~socket.MSG_DONTWAIT == 0:
                count = self._take(deadline, _lib().rdmanet_read, _start_of(view), nbytes or len(view))
                if count is not None:
                    return count
            return self._receive(deadline, functools.partial(super().recv_into, view, nbytes, flags))

    # As on TCP, these four give None for the sender's address.

    def recvfrom(self, size: int, flags: int = 0) -> tuple[bytes, None]:
        return self.recv(size, flags), None

    def recvfrom_into(self, buffer: WriteableBuffer, nbytes: int = 0, flags: int = 0) -> tuple[int, None]:
        return self.recv_into(buffer, nbytes, flags), None

    def recvmsg(self, size: int, ancbufsize: int = 0, flags: int = 0) -> tuple[bytes, list[_Ancillary], int, None]:
        if ancbufsize < 0:
            raise ValueError("the size for ancillary data is negative")
        return self.recv(size, flags), [], 0, None

    def recvmsg_into(
        self, buffers: Iterable[WriteableBuffer], ancbufsize: int = 0, flags: int = 0
    ) -> tuple[int, list[_Ancillary], int, None]:
        views = [memoryview(buffer).cast("B") for buffer in buffers]
        if any(view.readonly for view in views):
            raise TypeError("a buffer is read-only")
        data, start = self.recvmsg(sum(map(len, views)), ancbufsize, flags)[0], 0
        for view in views:
            piece = data[start : start + len(view)]
            view[: len(piece)] = piece
            start += len(piece)
        return len(data), [], 0, None

    # Sending. It never goes through the descriptor, whose bytes would be lost if the process were killed.

    def _write(self, deadline: float | None, view: memoryview, start: int) -> int:
        if view.readonly:  # ctypes cannot point to such a buffer
            view, start = memoryview(bytearray(view[start : start + _MAX_COPY])), 0
        return self._call(deadline, _lib().rdmanet_write, _start_of(view) + start, len(view) - start)

    def _send_deadline(self, flags: int) -> float | None:
        if flags & ~int(_SEND_FLAGS):
            raise _error(errno.EOPNOTSUPP, f"send does not support the flags {flags:#x}")
        return self._deadline(flags)

    def send(self, data: ReadableBuffer, flags: int = 0) -> int:
        deadline = self._send_deadline(flags)
        with memoryview(data).cast("B") as view:
            sent = self._write(deadline, view, 0)
            if deadline == math.inf and sent < len(view):  # a blocking socket sends all, unless it fails
                with contextlib.suppress(OSError):  # the next call reports that
                    while sent < len(view):
                        sent += self._write(deadline, view, sent)
            return sent

    def sendall(self, data: ReadableBuffer, flags: int = 0) -> None:
        deadline, sent = self._send_deadline(flags), 0
        with memoryview(data).cast("B") as view:
            while (sent := sent + self._write(deadline, view, sent)) < len(view):
                if deadline is not None and time.monotonic() >= deadline:
                    raise _error(errno.ETIMEDOUT, "write: the timeout has passed")

    def sendto(self, data: ReadableBuffer, flags_or_address: int | _Address, address: _Address | None = None) -> int:
        """Ignores the address, as TCP does."""
        return self.send(data, flags_or_address if isinstance(flags_or_address, int) else 0)

    def sendmsg(
        self,
        buffers: Iterable[ReadableBuffer],
        ancdata: Iterable[tuple[int, int, ReadableBuffer]] = (),
        flags: int = 0,
        address: _Address | None = None,
    ) -> int:
        if list(ancdata):
            raise _error(errno.EOPNOTSUPP, "a connection carries no ancillary data")
        if address is not None:
            self._encode(address)  # only checks it, as TCP does
        blocks, joined = self._deadline(flags) == math.inf, bytearray()
        for buffer in buffers:
            with memoryview(buffer).cast("B") as view:
                joined += view if blocks else view[: _MAX_COPY - len(joined)]
            if not blocks and len(joined) == _MAX_COPY:
                break
        return self.send(joined, flags)

    def sendfile(self, file: Any, offset: int = 0, count: int | None = None) -> int:
        sent = super().sendfile(file, offset, count)
        self.send(b"")  # waits until the connection has what the descriptor was given
        return sent

    # Ending.

    def shutdown(self, how: int) -> None:
        if array.array("i", [how])[0] not in (socket.SHUT_RD, socket.SHUT_WR, socket.SHUT_RDWR):
            raise _error(errno.EINVAL)
        if how != socket.SHUT_RD:
            _check(_lib().rdmanet_close_write(self._handle))
        if how != socket.SHUT_WR:
            _check(_lib().rdmanet_close_read(self._handle))

    def _real_close(self) -> None:
        """Is called by close, once no file of makefile's is open.

        It raises OSError if a blocking socket without a descriptor cannot confirm that the peer has
        all that was sent.
        """
        with self._lock:
            handle, self._opened = self._opened, -1
            socket.SocketType.close(self)
        if handle is not None and handle != -1:
            _check(_lib().rdmanet_close(handle))

    def __exit__(self, kind: object = None, *_: object) -> None:
        with contextlib.suppress(*([OSError] if kind else [])):  # the first error says more
            self.close()

    def __del__(self) -> None:
        socket.SocketType.close(self)
        if self._opened is not None and self._opened != -1:
            _lib().rdmanet_finish_dial(self._opened, 0)  # after a timeout of 0, close does not wait
            _lib().rdmanet_close(self._opened)

    # Options and addresses.

    def setsockopt(self, level: int, name: int, value: int | ReadableBuffer | None, length: int | None = None) -> None:
        """Raises ENOPROTOOPT for an option that the library cannot give its effect."""
        option = level, name
        self._check_option(option)
        number = _option_value(option, value)
        with self._lock:
            if option == _REUSEPORT and self._opened is not None and number != self._options.get(option, 0):
                raise _error(errno.EINVAL, "SO_REUSEPORT must be set before bind")
            if option in _OPTIONS and self._opened is not None:
                _check(_lib().rdmanet_set_option(self._opened, _OPTIONS[option], number))
            self._options[option] = number

    @overload
    def getsockopt(self, level: int, name: int) -> int:
        ...

    @overload
    def getsockopt(self, level: int, name: int, length: int) -> bytes:
        ...

    def getsockopt(self, level: int, name: int, length: int = 0) -> int | bytes:
        number = self._option((level, name))
        fields = [int(number >= 0), max(number, 0)] if (level, name) == _LINGER else [number]
        return array.array("i", fields).tobytes()[:length] if length else fields[0]

    def _check_option(self, option: tuple[int, int]) -> None:
        if self._opened == -1:
            raise _error(errno.EBADF)
        if option not in _OPTIONS and option not in _SWITCHES:
            raise _error(errno.ENOPROTOOPT, "rdmanet does not support option %d of level %d" % option[::-1])

    def _option(self, option: tuple[int, int]) -> int:
        if option[0] == socket.SOL_SOCKET and self._opened != -1:
            if option[1] == socket.SO_ERROR:
                return self._pending_error()
            facts = {socket.SO_TYPE: self.type, socket.SO_ACCEPTCONN: self._listens}
            if option[1] in facts:
                return int(facts[option[1]])
        self._check_option(option)
        if option not in _OPTIONS or self._opened is None:
            return self._options.get(option, -1 if option == _LINGER else 0)
        value = ctypes.c_int()
        _check(_lib().rdmanet_get_option(self._opened, _OPTIONS[option], ctypes.byref(value)))
        return value.value

    def _pending_error(self) -> int:
        if self._opened is None or self._listens:
            return 0
        try:
            _check(_lib().rdmanet_finish_dial(self._opened, 0))
            self.fileno()  # only then can a failure be seen without taking bytes
            self._raise_failure()
        except OSError as error:
            return 0 if error.errno == errno.EAGAIN else error.errno
        return 0

    def getsockname(self) -> tuple[str, int]:
        return ("0.0.0.0", 0) if self._opened is None else _host_and_port(self.local_address)

    def getpeername(self) -> tuple[str, int]:
        return _host_and_port(self.remote_address)

    @property
    def local_address(self) -> str:
        """This end's address. A connection's scheme is the network that carries it."""
        return _name(_lib().rdmanet_local_address, self._handle)

    @property
    def remote_address(self) -> str:
        return _name(_lib().rdmanet_remote_address, self._handle)


def available() -> bool:
    """Reports whether this host can use RDMA. If not, device() raises the reason."""
    return bool(_lib().rdmanet_available() == 0)


def device(conn: Socket | None = None) -> str:
    """Returns the name of a connection's RDMA device, or of the host's fastest."""
    return _name(_lib().rdmanet_device, conn._handle if conn else _HOST)


def rate(conn: Socket | None = None) -> int:
    """Returns the bits per second of that device's port, or 0 if they are unknown."""
    return _check(_lib().rdmanet_rate(conn._handle if conn else _HOST))


def dial(address: str, timeout: float | None = None) -> Socket:
    """Connects to address. The timeout stays set, as with socket.create_connection."""
    with contextlib.ExitStack() as on_failure:
        conn = on_failure.enter_context(Socket())
        conn.settimeout(timeout)
        with contextlib.suppress(BlockingIOError):  # with a timeout of 0, the dial goes on
            conn.connect(address)
        on_failure.pop_all()
    return conn


def listen(address: str, reuse_port: bool = False) -> Socket:
    listener = Socket()
    listener.setsockopt(*_REUSEPORT, reuse_port)
    listener.bind(address)
    return listener


def adopt(sock: HasFileno) -> Socket:
    """Returns a duplicate, as a Socket, of any socket whose descriptor came from one.

    An ssl.SSLSocket and the sockets of uvloop have only the Unix socket's addresses and options.
    The duplicate has the connection's. Close it, since it keeps the connection open.
    """
    conn = Socket()
    conn.setblocking(os.get_blocking(sock.fileno()))  # the duplicates share that flag
    conn._adopt(os.dup(sock.fileno()))
    return conn


def _reject(options: dict[str, Any], *names: str) -> None:
    """Raises for options that asyncio would ignore, because it is given a socket."""
    for name in names:
        if options.get(name):
            raise ValueError(f"rdmanet does not support {name}")


async def open_connection(address: str, **options: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Is asyncio.open_connection, and passes on its options, such as limit and ssl."""
    _reject(options, "local_addr", "family", "flags")
    if options.get("ssl") and options.get("server_hostname") is None:
        options["server_hostname"] = urllib.parse.urlsplit("//" + address.rpartition("://")[2]).hostname
    with contextlib.ExitStack() as on_failure:
        conn = on_failure.enter_context(dial(address, timeout=0))
        loop, dialled = asyncio.get_running_loop(), asyncio.Event()
        loop.add_writer(conn.fileno(), dialled.set)
        try:
            await dialled.wait()
        finally:
            loop.remove_writer(conn.fileno())
        _check(_lib().rdmanet_finish_dial(conn._handle, 0))
        on_failure.pop_all()
    return await asyncio.open_connection(sock=conn, **options)


async def start_server(
    on_connection: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None],
    address: str,
    *,
    reuse_port: bool | None = None,
    **options: Any,
) -> asyncio.Server:
    """Is asyncio.start_server, and passes on its options."""
    _reject(options, "family")
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(listen(address, bool(reuse_port)))
        server = await asyncio.start_server(on_connection, sock=listener, **options)
        on_failure.pop_all()
    return server
