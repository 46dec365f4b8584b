"""Settings of the process and the interpreter that a proxy needs."""

import gc
import resource
import sys


def prepare_process() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # While a reload parses files in a thread, the relay waits this long after each system call.
    sys.setswitchinterval(0.0002)
    # What is loaded by now lives for good, so no collection needs to walk it.
    gc.freeze()
