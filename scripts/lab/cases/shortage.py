"""Runs in one guest. Two relays of an ordinary user join a TCP client to a TCP server over RDMA, with
a queue pair for each connection. Each relay in turn runs short of descriptors, and then of locked
memory. It must turn some new clients away, keep an old one, and serve again afterwards.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
import time

AS_USER = ["setpriv", "--reuid", "1000", "--regid", "1000", "--clear-groups"]
ENTRANCE, PATIENCE, CROWD = ("127.0.0.1", 9301), 60, 12


def echo(conn: socket.socket) -> None:
    with conn, contextlib.suppress(ConnectionError):
        while data := conn.recv(4096):
            conn.sendall(data)


def serve(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0],), daemon=True).start()


def start_relay(address: str, target: str) -> subprocess.Popen[str]:
    command = [*AS_USER, rdmacat, "-v", "-l", address, "--forward", target]
    relay = subprocess.Popen(command, env={"RDMANET": "share=off"}, stderr=subprocess.PIPE, text=True)
    assert relay.stderr and any("listening on" in line for line in relay.stderr), "a relay has not started"
    threading.Thread(target=relay.stderr.read, daemon=True).start()
    return relay


def works(conn: socket.socket, timeout: float) -> bool:
    conn.settimeout(timeout)
    try:
        conn.sendall(b"x")
        return conn.recv(1) == b"x"
    except (ConnectionError, TimeoutError):
        return False


def set_limit(relay: subprocess.Popen[str], resource: str, value: int) -> None:
    subprocess.run([*AS_USER, "prlimit", "--pid", str(relay.pid), f"--{resource}={value}:"], check=True)


def run_short(relay: subprocess.Popen[str], resource: str, short: int, enough: int) -> None:
    set_limit(relay, resource, short)
    with contextlib.ExitStack() as stack:
        for served in range(20 * CROWD):
            if not works(stack.enter_context(socket.create_connection(ENTRANCE)), 3):
                break
        else:
            raise AssertionError(f"{resource} has not run short")
        for _ in range(CROWD):
            stack.enter_context(socket.create_connection(ENTRANCE))
        assert works(old_client, PATIENCE), f"the old client was lost for lack of {resource}"
    set_limit(relay, resource, enough)
    limit = time.monotonic() + PATIENCE
    while True:
        with socket.create_connection(ENTRANCE) as conn:
            if works(conn, PATIENCE):
                break
        assert time.monotonic() < limit, f"no client is served after a lack of {resource}"
    assert works(old_client, PATIENCE) and relay.poll() is None
    print(f"ok   {resource}: {served} more clients were served, the old one was kept, and the relay has recovered")


subprocess.run("chmod a+rw /dev/infiniband/*", shell=True, check=True)
rdmacat = shutil.copy(shutil.which("rdmacat") or "rdmacat", os.environ["TMPDIR"])
server = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=serve, args=(server,), daemon=True).start()
middle = f"rdma://{os.environ['SELF']}:9302"
relays = [start_relay(middle, f"tcp://127.0.0.1:{server.getsockname()[1]}"), start_relay("tcp://%s:%d" % ENTRANCE, middle)]
try:
    old_client = socket.create_connection(ENTRANCE)
    assert works(old_client, PATIENCE)
    for each in relays:
        run_short(each, "nofile", len(os.listdir(f"/proc/{each.pid}/fd")) + 3, 1024)
        run_short(each, "memlock", 0, 8 << 20)
finally:
    for each in relays:
        each.kill()
