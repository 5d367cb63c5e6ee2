"""Tests rdmanet.py. The arguments are the address of an echo server, and one to listen on."""

import asyncio
import contextlib
import errno
import os
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterator

import rdmanet

ECHO, LISTEN = sys.argv[1:3]
DATA = random.Random(1).randbytes(8 << 20)


def closed_address() -> str:
    with rdmanet.listen(LISTEN) as listener:
        return listener.local_address


@contextlib.contextmanager
def pair() -> Iterator[tuple[rdmanet.Socket, rdmanet.Socket]]:
    with rdmanet.listen(LISTEN) as listener, rdmanet.dial(listener.local_address) as client, listener.accept()[0] as server:
        yield client, server


def reset(conn: rdmanet.Socket) -> None:
    conn.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    conn.close()


class Blocking(unittest.TestCase):
    def test_large_transfer(self) -> None:
        with rdmanet.dial(ECHO) as conn:

            def send() -> None:
                conn.sendall(DATA)
                conn.sendall(bytearray(b"end"))
                conn.shutdown(socket.SHUT_WR)

            sender = threading.Thread(target=send)
            sender.start()
            self.assertTrue(conn.makefile("rb").read() == DATA + b"end")
            sender.join()
            self.assertEqual(conn.recv(1), b"")

    def test_addresses_and_device(self) -> None:
        with rdmanet.listen(LISTEN) as listener, rdmanet.dial(listener.local_address) as client:
            server, peer = listener.accept()
            with server:
                self.assertEqual(peer, client.getsockname())
                self.assertEqual(client.remote_address, server.local_address)
                if LISTEN.startswith("rdma:"):
                    self.assertTrue(rdmanet.available())
                    self.assertEqual((rdmanet.device(client), rdmanet.rate(client)), (rdmanet.device(), rdmanet.rate()))
                    self.assertGreater(rdmanet.rate(), 0)
                else:
                    self.assertRaisesRegex(OSError, "no RDMA device", rdmanet.device, client)

    def test_timeouts(self) -> None:
        with rdmanet.dial(ECHO) as conn:
            conn.settimeout(0.15)
            self.assertRaises(TimeoutError, conn.recv, 1)
            conn.setblocking(False)
            self.assertRaises(BlockingIOError, conn.recv, 1)
            self.assertEqual((conn.send(b""), conn.recv(0)), (0, b""))
            self.assertEqual(select.select([conn], [conn], []), ([], [conn], []))
            conn.send(b"x")
            select.select([conn], [], [])
            self.assertEqual(conn.recv(9), b"x")

    def test_failed_dials(self) -> None:
        self.assertRaises(ConnectionRefusedError, rdmanet.dial, closed_address())
        self.assertRaisesRegex(OSError, "unknown scheme", rdmanet.dial, "nonsense://host:1")

    def test_close_wakes_a_reader(self) -> None:
        conn = rdmanet.dial(ECHO)
        threading.Timer(0.05, conn.close).start()
        with self.assertRaises(OSError) as caught:
            conn.recv(1)
        self.assertEqual(caught.exception.errno, errno.EBADF)

    def interrupt(self, call: Callable[[], object], answer: Callable[[], object]) -> None:
        """Interrupts a call that waits, and gives it what it waits for just afterwards."""

        def signal_and_answer() -> None:
            os.kill(os.getpid(), signal.SIGALRM)
            time.sleep(0.01)
            answer()

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        helper = threading.Timer(0.13, signal_and_answer)
        with self.assertRaises(KeyboardInterrupt):
            helper.start()
            call()
        helper.join()

    def test_interrupt_loses_nothing(self) -> None:
        with rdmanet.listen(LISTEN) as listener:
            clients: list[rdmanet.Socket] = []
            listener.settimeout(60)
            self.interrupt(listener.accept, lambda: clients.append(rdmanet.dial(listener.local_address)))
            with clients[0] as client, listener.accept()[0] as server:
                self.interrupt(lambda: server.recv(1), lambda: client.send(b"x"))
                client.send(b"y")
                self.assertEqual(server.recv(1), b"x")

    def test_failed_calls_let_go_of_the_buffer(self) -> None:
        conn = rdmanet.dial(ECHO)
        conn.close()
        calls: list[Callable[[bytearray], object]] = [conn.send, conn.sendall, conn.recv_into]
        for call in calls:
            buffer = bytearray(9)
            try:
                call(buffer)
            except OSError as error:  # assertRaises would clear the traceback
                self.assertEqual(error.errno, errno.EBADF)
                buffer.clear()
            self.assertEqual(buffer, b"")

    def test_fork(self) -> None:
        with rdmanet.dial(ECHO) as conn:
            if (child := os.fork()) == 0:
                try:
                    conn.send(b"x")
                except OSError as error:
                    os._exit(error.errno)
                os._exit(0)
            self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), errno.ENOTRECOVERABLE)


class Options(unittest.TestCase):
    def assert_errno(self, code: int, call: Callable[[], object]) -> None:
        with self.assertRaises(OSError) as caught:
            call()
        self.assertEqual(caught.exception.errno, code)

    def test_each_has_its_effect_or_raises(self) -> None:
        with rdmanet.dial(ECHO) as conn:
            conn.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 7)
            conn.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3))
            self.assertEqual(conn.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE), 7)
            self.assertEqual(conn.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, 8), struct.pack("ii", 1, 3))
            self.assert_errno(errno.ENOPROTOOPT, lambda: conn.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1))
            self.assert_errno(errno.ENOPROTOOPT, lambda: conn.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            self.assert_errno(errno.EINVAL, lambda: conn.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, 1))
            self.assert_errno(errno.EOPNOTSUPP, lambda: conn.send(b"x", socket.MSG_OOB))
            self.assert_errno(errno.EOPNOTSUPP, lambda: socket.send_fds(conn, [b"x"], [0]))

    def test_reuse_port(self) -> None:
        async def serve(address: str) -> None:
            (await rdmanet.start_server(lambda *_: None, address, reuse_port=True)).close()

        for network in "auto", "tcp":
            with rdmanet.listen(f"{network}://127.0.0.1:0", reuse_port=True) as first:
                code = f"import rdmanet; rdmanet.listen({first.local_address!r}, reuse_port=True)"
                subprocess.run([sys.executable, "-Bc", code], cwd=os.path.dirname(__file__), check=True)
                asyncio.run(serve(first.local_address))
                self.assert_errno(errno.EADDRINUSE, lambda: rdmanet.listen(first.local_address))

    def test_shutdown_wakes_a_reader(self) -> None:
        for with_descriptor in False, True:
            with pair() as (client, _):
                if with_descriptor:
                    client.fileno()
                threading.Timer(0.05, client.shutdown, [socket.SHUT_RD]).start()
                self.assertEqual(client.recv(1), b"")


class Descriptor(unittest.TestCase):
    def test_it_carries_the_bytes_in_order(self) -> None:
        with rdmanet.dial(ECHO) as conn:
            for i in range(100):
                conn.sendall(b"%02d" % i) if i % 2 else os.write(conn.fileno(), b"%02d" % i)
            conn.shutdown(socket.SHUT_WR)
            got = os.read(conn.fileno(), 1) + conn.recv(1) + conn.makefile("rb").read()
            self.assertEqual(got, b"".join(b"%02d" % i for i in range(100)))

    def test_fileno_while_a_thread_reads(self) -> None:
        with rdmanet.dial(ECHO) as conn:
            threading.Timer(0.05, lambda: os.write(conn.fileno(), b"x")).start()
            self.assertEqual(conn.recv(1), b"x")
            threading.Timer(0.05, conn.close).start()
            self.assertRaisesRegex(OSError, rf"Errno {errno.EBADF}\]", conn.recv, 1)

    def test_a_child_process(self) -> None:
        for ending, status in (rdmanet.Socket.close, 0), (reset, 1):
            with pair() as (client, server):
                fd = server.fileno()
                child = subprocess.Popen(["cat"], stdin=fd, stdout=fd, stderr=subprocess.PIPE, env={"LC_ALL": "C"})
                server.close()
                client.sendall(b"hello")
                self.assertEqual(client.recv(5, socket.MSG_WAITALL), b"hello")
                ending(client)
                self.assertEqual((b"reset by peer" in child.communicate()[1], child.returncode), (bool(status), status))

    def test_a_reset_lasts_and_a_fork_does_not_hide_it(self) -> None:
        linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        peer, conn = self.run_client(f"conn.recv(1); conn.setsockopt{linger}; conn.close()")
        with peer, conn:
            fd = conn.fileno()
            if (child := os.fork()) == 0:
                signal.pause()
            self.addCleanup(os.waitpid, child, 0)
            self.addCleanup(os.kill, child, signal.SIGKILL)
            conn.send(b"x")
            self.assertRaises(ConnectionResetError, os.read, fd, 1)
            self.assertRaises(ConnectionResetError, conn.recv, 1)
            self.assertRaises(ConnectionResetError, conn.send, b"x")

    def run_client(self, code: str) -> tuple[subprocess.Popen[bytes], rdmanet.Socket]:
        with rdmanet.listen(LISTEN) as listener:
            code = f"import ctypes, os, rdmanet; conn = rdmanet.dial({listener.local_address!r})\n{code}"
            child = subprocess.Popen([sys.executable, "-Bc", code], cwd=os.path.dirname(__file__), stdout=subprocess.PIPE)
            return child, listener.accept()[0]

    def read_until_death(self, conn: rdmanet.Socket) -> int:
        """Returns how many bytes come from a peer that ends without closing. Only on TCP is that an EOF."""
        if LISTEN.startswith("tcp:"):
            return len(conn.makefile("rb").read())
        total = 0
        with self.assertRaises(ConnectionResetError):
            while data := conn.recv(1 << 20):
                total += len(data)
        return total

    def test_exit_loses_nothing(self) -> None:
        write = f"fd = conn.detach(); os.write(fd, bytes({len(DATA)})); "
        child, server = self.run_client(write + "os.close(fd); ctypes.CDLL(None).exit(0)")
        with child, server:
            self.assertEqual(len(server.makefile("rb").read()), len(DATA))
        child, server = self.run_client(write + "ctypes.CDLL(None).exit(0)")
        with child, server:
            self.assertEqual(self.read_until_death(server), len(DATA))

    def test_a_kill_loses_nothing_that_was_sent(self) -> None:
        child, server = self.run_client("os.write(conn.fileno(), b'x'); conn.sendall(bytes(200_000)); os.kill(os.getpid(), 9)")
        with child, server:
            self.assertEqual(child.wait(), -signal.SIGKILL)
            self.assertEqual(self.read_until_death(server), 200_001)


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def exchange(self, data: bytes) -> None:
        reader, writer = await rdmanet.open_connection(ECHO)
        writer.write(data)
        writer.write_eof()
        self.assertTrue(await reader.read() == data)
        writer.close()
        await writer.wait_closed()

    async def test_many_at_once(self) -> None:
        await asyncio.gather(self.exchange(DATA), *(self.exchange(DATA[i : i + 1000]) for i in range(100)))

    async def test_cancelled_read_loses_nothing(self) -> None:
        loop = asyncio.get_running_loop()
        with rdmanet.dial(ECHO, timeout=0) as conn:
            with self.assertRaises(asyncio.TimeoutError):
                await asyncio.wait_for(loop.sock_recv(conn, 1), 0.05)
            await loop.sock_sendall(conn, b"x")
            self.assertEqual(await loop.sock_recv(conn, 1), b"x")

    async def test_sendfile(self) -> None:
        for size in 1000, 4 << 20:
            with rdmanet.listen(LISTEN) as listener, tempfile.TemporaryFile() as file:
                _, writer = await rdmanet.open_connection(listener.local_address)
                with listener.accept()[0] as server:
                    server.settimeout(60)
                    received = asyncio.create_task(asyncio.to_thread(server.makefile("rb").read))
                    file.write(DATA[:size])
                    file.seek(0)
                    writer.write(b"header")
                    self.assertEqual(await asyncio.get_running_loop().sendfile(writer.transport, file), size)
                    writer.write(b"trailer")
                    writer.close()
                    self.assertTrue(await received == b"header" + DATA[:size] + b"trailer")

    async def test_refused(self) -> None:
        with self.assertRaises(ConnectionRefusedError):
            await rdmanet.open_connection(closed_address())


unittest.main(argv=sys.argv[:1])
