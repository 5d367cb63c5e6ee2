"""An echo server on asyncio, and a blocking client.

python3 echo.py rdma://:9000
python3 echo.py rdma://node7:9000 hello
"""

import asyncio
import socket
import sys

import rdmanet


async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()


async def serve(address: str) -> None:
    server = await rdmanet.start_server(echo, address)
    print("listening on %s:%d" % server.sockets[0].getsockname(), flush=True)
    await server.serve_forever()


def ask(address: str, message: str) -> None:
    with rdmanet.dial(address, timeout=10) as conn:
        conn.sendall(message.encode())
        conn.shutdown(socket.SHUT_WR)
        print(conn.makefile("rb").read().decode())


if len(sys.argv) == 2:
    asyncio.run(serve(sys.argv[1]))
elif len(sys.argv) == 3:
    ask(sys.argv[1], sys.argv[2])
else:
    sys.exit("usage: echo.py ADDRESS [MESSAGE]")
