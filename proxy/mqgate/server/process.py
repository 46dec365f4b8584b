"""Settings of the process and the interpreter that a proxy needs."""

import contextlib
import gc
import resource
import sys
from collections.abc import Iterator

from mqgate.transport.stream import READ_SIZE


def prepare_process() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # While a reload parses files in a thread, the relay waits this long after each system call.
    sys.setswitchinterval(0.0002)
    # glibc maps and unmaps each block of 128 KiB or more, which a read's buffer is, until it has
    # seen a larger one freed. That would triple the cost of a small read.
    bytes(2 * READ_SIZE)
    # What is loaded by now lives for good, so no collection needs to walk it. Never freeze later:
    # that resets the collector's counts, and closed connections would pile up between reloads.
    gc.freeze()


@contextlib.contextmanager
def building_snapshot() -> Iterator[None]:
    """Keeps the garbage collector off a large, growing heap: each pass would stop all traffic."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
