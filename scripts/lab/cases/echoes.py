"""Keeps many TCP connections on loopback in use, for the case `trunk`.

    echoes.py serve PORT COUNT    accepts COUNT connections, frees the port, and echoes until they end
    echoes.py use PORT COUNT      has each of COUNT connections echo, in rounds, until the file `stop` exists
"""

import itertools
import os
import selectors
import socket
import sys


def serve(address, count):
    waiting = selectors.DefaultSelector()
    with socket.create_server(address, backlog=count) as listener:
        print("listening")
        for _ in range(count):
            waiting.register(listener.accept()[0], selectors.EVENT_READ)
    print("accepted")
    while waiting.get_map():
        for ready, _ in waiting.select():
            conn = ready.fileobj
            message = conn.recv(4096)
            if message:
                conn.sendall(message)
            else:
                waiting.unregister(conn)
                conn.close()


def use(address, count):
    conns = [socket.create_connection(address) for _ in range(count)]
    for number in itertools.count(1):
        messages = [f"round {number} on connection {i}".encode() for i in range(count)]
        for conn, message in zip(conns, messages):
            conn.sendall(message)
        for conn, message in zip(conns, messages):
            expect(conn, message)
        print("round", number)
        if os.path.exists("stop"):
            break
    for conn in conns:
        conn.shutdown(socket.SHUT_WR)
    for conn in conns:
        expect(conn, b"")


def expect(conn, want):
    """Reads want, or EOF if that is empty."""
    got = conn.recv(len(want) or 1, socket.MSG_WAITALL)
    if got != want:
        sys.exit(f"got {got!r} in place of {want!r}")


if __name__ == "__main__":
    role, port, connections = sys.argv[1:]
    {"serve": serve, "use": use}[role](("127.0.0.1", int(port)), int(connections))
