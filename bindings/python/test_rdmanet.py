"""Tests rdmanet.py. The arguments are the address of an echo server, and one to listen on."""

import asyncio
import errno
import os
import random
import select
import signal
import socket
import sys
import tempfile
import threading
import time
import unittest
from collections.abc import Callable

import rdmanet

ECHO, LISTEN = sys.argv[1:3]
DATA = random.Random(1).randbytes(8 << 20)


def closed_address() -> str:
    with rdmanet.listen(LISTEN) as listener:
        return listener.local_address


class Blocking(unittest.TestCase):
    def test_large_transfer(self) -> None:
        with rdmanet.dial(ECHO) as conn:

            def send() -> None:
                conn.sendall(DATA)
                conn.sendall(bytearray(b"end"))
                conn.shutdown(socket.SHUT_WR)

            sender = threading.Thread(target=send)
            sender.start()
            self.assertTrue(conn.makefile().read() == DATA + b"end")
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
                await asyncio.wait_for(loop.sock_recv(conn, 1), 0.05)  # type: ignore[arg-type]
            await loop.sock_sendall(conn, b"x")  # type: ignore[arg-type]
            self.assertEqual(await loop.sock_recv(conn, 1), b"x")  # type: ignore[arg-type]

    async def test_sendfile(self) -> None:
        for size in 1000, 4 << 20:
            with rdmanet.listen(LISTEN) as listener, tempfile.TemporaryFile() as file:
                _, writer = await rdmanet.open_connection(listener.local_address)
                with listener.accept()[0] as server:
                    server.settimeout(60)
                    received = asyncio.create_task(asyncio.to_thread(server.makefile().read))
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
