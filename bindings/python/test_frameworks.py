"""Tests http.server, and aiohttp and asyncio's streams on both event loops.

The argument is an address to listen on.
"""

import asyncio
import functools
import http.client
import http.server
import importlib
import pathlib
import random
import socket
import ssl
import struct
import sys
import tempfile
import threading
import unittest
from typing import Any

import rdmanet

# mypy need not have these installed.
web, uvloop, support = map(importlib.import_module, ["aiohttp.web", "uvloop", "test.support"])

LISTEN = sys.argv[1]
DATA = random.Random(1).randbytes(8 << 20)


def tls_contexts() -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """Returns a server's and a client's, with the certificate for localhost of CPython's tests."""
    certificate = next(pathlib.Path(support.TEST_HOME_DIR).glob("**/keycert.pem"))
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificate)
    return server, ssl.create_default_context(cafile=certificate)


def fetch(address: str, tls: ssl.SSLContext | None, requests: list[tuple[str, bytes | None]]) -> tuple[str, list[bytes]]:
    """Makes requests on one connection with http.client. Returns its local address and the bodies."""
    client, conn, bodies = http.client.HTTPConnection("localhost"), rdmanet.dial(address, timeout=60), []
    local = conn.local_address
    client.sock = tls.wrap_socket(conn, server_hostname="localhost") if tls else conn
    for path, body in requests:
        client.request("POST" if body else "GET", path, body)
        bodies.append(client.getresponse().read())
    client.close()
    return local, bodies


class Threads(unittest.TestCase):
    def test_http_server(self) -> None:
        for server_tls, client_tls in (None, None), tls_contexts():
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "large").write_bytes(DATA)
                handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
                with http.server.ThreadingHTTPServer(("", 0), handler, bind_and_activate=False) as server:
                    server.socket.close()
                    listener = rdmanet.listen(LISTEN)
                    address = listener.local_address
                    server.socket = server_tls.wrap_socket(listener, server_side=True) if server_tls else listener
                    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
                    self.assertTrue(fetch(address, client_tls, [("/large", None)])[1] == [DATA])
                    server.shutdown()


class OnAsyncio(unittest.TestCase):
    def new_loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.new_event_loop()

    def setUp(self) -> None:
        self.loop = self.new_loop()
        self.addCleanup(self.loop.close)
        self.addCleanup(lambda: self.loop.run_until_complete(self.loop.shutdown_default_executor()))

    async def serve_files(self, server_tls: ssl.SSLContext | None, client_tls: ssl.SSLContext | None) -> None:
        async def echo(request: Any) -> Any:
            return web.Response(body=await request.read())

        async def peer(request: Any) -> Any:
            with rdmanet.adopt(request.transport.get_extra_info("socket")) as conn:
                return web.Response(text=conn.remote_address)

        with tempfile.TemporaryDirectory() as folder:
            files = {"small": DATA[:1000], "large": DATA}
            for name, content in files.items():
                pathlib.Path(folder, name).write_bytes(content)
            app = web.Application(client_max_size=2 * len(DATA))
            app.add_routes([web.static("/files", folder), web.post("/echo", echo), web.get("/peer", peer)])
            runner, listener = web.AppRunner(app), rdmanet.listen(LISTEN)
            address = listener.local_address
            await runner.setup()
            await web.SockSite(runner, listener, ssl_context=server_tls).start()
            requests = [("/files/small", None), ("/files/large", None), ("/echo", DATA), ("/peer", None)]
            for local, bodies in await asyncio.gather(*(asyncio.to_thread(fetch, address, client_tls, requests) for _ in range(2))):
                self.assertTrue(bodies == [*files.values(), DATA, local.encode()])
            await runner.cleanup()
        self.assertRaises(ConnectionRefusedError, rdmanet.dial, address)

    def test_aiohttp(self) -> None:
        self.loop.run_until_complete(self.serve_files(None, None))

    def test_aiohttp_with_tls(self) -> None:
        self.loop.run_until_complete(self.serve_files(*tls_contexts()))

    async def reset_each_way(self) -> None:
        accepted: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()
        listener = rdmanet.listen(LISTEN)
        server = await asyncio.start_server(lambda reader, writer: accepted.put_nowait((reader, writer)), sock=listener)
        for client_resets in True, False:
            ends = [await rdmanet.open_connection(listener.local_address), await accepted.get()]
            (_, resetter), (reader, writer) = ends if client_resets else reversed(ends)
            if not client_resets:
                writer.write(b"a request")
                writer.write_eof()
            with rdmanet.adopt(resetter.get_extra_info("socket")) as conn:
                conn.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            resetter.close()
            with self.assertRaises(ConnectionResetError):
                await reader.read()
            writer.close()
        server.close()

    def test_a_reset_is_no_end_of_file(self) -> None:
        self.loop.run_until_complete(self.reset_each_way())


class OnUvloop(OnAsyncio):
    def new_loop(self) -> asyncio.AbstractEventLoop:
        loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        return loop


unittest.main(argv=sys.argv[:1])
