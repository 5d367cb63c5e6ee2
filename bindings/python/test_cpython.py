"""Runs the stream tests of CPython's test_socket and test_asyncio with rdmanet.Socket in place of TCP.

The argument is soft or tcp, since the model NIC maps more than the limit on memory. Names of
tests may follow it. They come from the package test, which Debian has in libpython3.11-testsuite.
"""

import importlib
import re
import resource
import socket
import sys
import unittest
from collections.abc import Iterator
from typing import Any

import rdmanet

NETWORK = sys.argv[1]

CLASSES = {
    "test.test_socket": """BasicTCPTest BasicTCPTest2 BufferIOTest ContextManagersTest FileObjectClassTestCase
        LineBufferedFileObjectClassTestCase NetworkConnectionAttributesTest NetworkConnectionBehaviourTest
        NonBlockingTCPTests RecvmsgIntoTCPTest RecvmsgTCPTest SendfileUsingSendTest SendfileUsingSendfileTest
        SendmsgTCPTest SmallBufferedFileObjectClassTestCase TCPCloserTest TCPTimeoutTest
        UnbufferedFileObjectClassTestCase UnicodeReadFileObjectClassTestCase
        UnicodeReadWriteFileObjectClassTestCase UnicodeWriteFileObjectClassTestCase""",
    "test.test_asyncio.test_buffered_proto": "BufferedProtocolSelectorTests",
    "test.test_asyncio.test_sendfile": "EPollEventLoopTests",
    "test.test_asyncio.test_server": "SelectorStartServerTests",
    "test.test_asyncio.test_sock_lowlevel": "EPollEventLoopTests",
    "test.test_asyncio.test_sslproto": "SelectorStartTLSTests",
    "test.test_asyncio.test_streams": "StreamTests",
}

# Each pattern matches tests that cannot apply.
LEFT_OUT = [
    r"unix|recvfrom_(into|racing)|sock_sendto",  # these use Unix or UDP sockets
    r"testFamily",  # the family is AF_UNIX
    r"testSourceAddress|connect_racing",  # a socket that is bound listens, so it can neither connect nor refuse
    r"testSendmsgBad(Multi)?Cmsg",  # any ancillary data raises OSError, even if it is malformed
]

KernelSocket = socket.socket


class Replacement(type):
    """Makes socket.socket(...) give an rdmanet.Socket where it would give a new TCP socket."""

    def __call__(cls, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None) -> Any:
        if fileno is None and family in (-1, socket.AF_INET, socket.AF_INET6) and type in (-1, socket.SOCK_STREAM):
            return rdmanet.Socket(NETWORK)
        return KernelSocket(family, type, proto, fileno)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, KernelSocket)


def chosen_tests() -> Iterator[unittest.TestCase]:
    for module, names in CLASSES.items():
        for name in names.split():
            case = getattr(importlib.import_module(module), name)
            for test in map(case, unittest.defaultTestLoader.getTestCaseNames(case)):
                if not re.search("|".join(LEFT_OUT), test.id()) and re.search("|".join(sys.argv[2:]), test.id()):
                    yield test


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    suite = unittest.TestSuite(chosen_tests())  # imports first, so that ssl derives from the real class
    setattr(socket, "socket", Replacement("socket", (), {}))
    # A Socket that is bound listens, so the clients of sendmsg's tests must not bind.
    setattr(sys.modules["test.test_socket"].ThreadedSocketTestMixin, "bindClient", lambda test: setattr(test, "cli_addr", None))
    # Two tests need a file that the buffers cannot hold, and a read buffer is at least 256 KiB.
    setattr(sys.modules["test.test_asyncio.test_sendfile"].SendfileBase, "DATA", b"x" * (4 << 20))
    # asyncio's start_tls fails an assertion if writing is paused. It pauses at 64 KiB, and a new
    # connection takes less of a non-blocking write than TCP on loopback does.
    setattr(sys.modules["test.test_asyncio.test_sslproto"].BaseStartTLS, "PAYLOAD_SIZE", 60 << 10)
    result = unittest.TextTestRunner(verbosity=2).run(suite)
    sys.exit(not result.wasSuccessful() or bool(result.skipped) or not result.testsRun)


main()
