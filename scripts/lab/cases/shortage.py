"""Runs in one guest. Two relays of an ordinary user join a TCP client to a TCP server over RDMA.
They run short of threads, descriptors, locked memory and memory. They may turn new clients away,
but must keep an old one, and serve again afterwards.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

AS_USER = ["setpriv", "--reuid", "1000", "--regid", "1000", "--clear-groups"]
ENTRANCE, PATIENCE, CROWD = ("127.0.0.1", 9301), 60, 12
CGROUPS = Path(tempfile.mkdtemp())


def echo(conn: socket.socket) -> None:
    with conn, contextlib.suppress(ConnectionError):
        while data := conn.recv(4096):
            conn.sendall(data)


def serve(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0],), daemon=True).start()


@contextlib.contextmanager
def relay(address: str, target: str, settings: str, limits: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
    """Runs a relay in a cgroup of its own, with the given limits."""
    group = Path(tempfile.mkdtemp(dir=CGROUPS))
    group.chmod(0o755)  # so that the relay can read its limits
    for name, value in limits.items():
        (group / name).write_text(value)
    command = ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', str(group), *AS_USER, rdmacat, "-v", "-l", address, "--forward", target]
    process = subprocess.Popen(command, env={"RDMANET": settings}, stderr=subprocess.PIPE, text=True)
    try:
        assert process.stderr and any("listening on" in line for line in process.stderr), "a relay has not started"
        threading.Thread(target=process.stderr.read, daemon=True).start()
        yield process
    finally:
        process.kill()
        process.wait()


def works(conn: socket.socket, timeout: float) -> bool:
    conn.settimeout(timeout)
    try:
        conn.sendall(b"x")
        return conn.recv(1) == b"x"
    except (ConnectionError, TimeoutError):
        return False


def set_limit(process: subprocess.Popen[str], resource: str, value: int) -> None:
    subprocess.run([*AS_USER, "prlimit", "--pid", str(process.pid), f"--{resource}={value}:"], check=True)


def connect() -> socket.socket:
    """Returns a new client, whose first use reports a reset even if that came while it connected."""
    conn = socket.socket()
    with contextlib.suppress(ConnectionResetError):
        conn.connect(ENTRANCE)
    return conn


def fill(resource: str, old_client: socket.socket, most: int) -> None:
    """Connects clients until one of the first `most` is not served, and a crowd after it."""
    with contextlib.ExitStack() as stack:
        for _ in range(most):
            if not works(stack.enter_context(connect()), 3):
                break
        else:
            raise AssertionError(f"{resource} has not run short")
        for _ in range(CROWD):
            stack.enter_context(connect())
        assert works(old_client, PATIENCE), f"the old client was lost for lack of {resource}"


def recovers(resource: str, old_client: socket.socket) -> None:
    limit = time.monotonic() + PATIENCE
    while True:
        with connect() as conn:
            if works(conn, PATIENCE):
                break
        assert time.monotonic() < limit, f"no client is served after a lack of {resource}"
        time.sleep(0.1)
    assert works(old_client, PATIENCE), f"the old client was lost after a lack of {resource}"
    print(f"ok   {resource}: the old client was kept, and a new one is served")


def forbid_threads(process: subprocess.Popen[str]) -> None:
    group = Path(f"/proc/{process.pid}/cgroup").read_text().strip().removeprefix("0::/")
    (CGROUPS / group / "pids.max").write_text("0")


subprocess.run("chmod a+rw /dev/infiniband/*", shell=True, check=True)
subprocess.run(["mount", "-t", "cgroup2", "none", CGROUPS], check=True)
(CGROUPS / "cgroup.subtree_control").write_text("+pids +memory")
rdmacat = shutil.copy(shutil.which("rdmacat") or "rdmacat", os.environ["TMPDIR"])
server = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=serve, args=(server,), daemon=True).start()
entrance, service = "tcp://%s:%d" % ENTRANCE, f"tcp://127.0.0.1:{server.getsockname()[1]}"

# Each connection has a queue pair. The second relay gets fewer threads than it asks for.
middle = f"rdma://{os.environ['SELF']}:9302"
with (
    relay(middle, service, "share=off", {}) as back,
    relay(entrance, middle, "share=off", {"pids.max": "50"}) as front,
    connect() as client,
):
    forbid_threads(back)
    forbid_threads(front)
    assert works(client, PATIENCE)
    with contextlib.ExitStack() as crowd:
        for each in [crowd.enter_context(connect()) for _ in range(5 * CROWD)]:
            works(each, PATIENCE)  # locked memory may not suffice for all
    recovers("threads", client)
    for process in back, front:
        for resource, short, enough in ("nofile", len(os.listdir(f"/proc/{process.pid}/fd")) + 3, 1024), ("memlock", 0, 8 << 20):
            set_limit(process, resource, short)
            fill(resource, client, 20 * CROWD)
            set_limit(process, resource, enough)
            recovers(resource, client)
            assert process.poll() is None, f"a relay has ended for lack of {resource}"

small = {"memory.max": "64M"}
for port, back_limits, front_limits in (9303, small, {}), (9304, {}, small):
    middle = f"rdma://{os.environ['SELF']}:{port}"
    with relay(middle, service, "", back_limits), relay(entrance, middle, "", front_limits), connect() as client:
        assert works(client, PATIENCE)
        fill("memory", client, 257)  # the buffers of 256 clients take half of the limit
        recovers("memory", client)
