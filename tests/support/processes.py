"""Ports and child processes for tests, demos and benchmarks."""

import contextlib
import fcntl
import os
import random
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
_claims = os.open(
    Path(tempfile.gettempdir(), f"mqgate-ports-{os.getuid()}"), os.O_RDWR | os.O_CREAT, 0o600
)
_claimed, _claiming = set(), threading.Lock()


def free_port(count=1):
    """The first of `count` consecutive free ports, below the range that clients are given.

    While this process lives they are given to no other, even if nothing listens on them.
    """
    while True:
        first = random.SystemRandom().randrange(12000, 32000)
        if all(map(_claim, range(first, first + count))):
            return first


def _claim(port):
    """Other processes are kept off by a lock on the port's byte of a shared file."""
    with _claiming, socket.socket() as probe:
        if port in _claimed:
            return False
        try:
            fcntl.lockf(_claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("", port))
        except OSError:
            return False
        _claimed.add(port)
    return True


def accepts(port, host=HOST):
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True


def eventually(condition, timeout=90, what=None):
    """The first true result of `condition`. The timeout only ends a test that has failed."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what or condition}")
        time.sleep(0.02)
    return result


def stop(process, kill_after=20):
    """Send SIGTERM, and SIGKILL after `kill_after` seconds."""
    process.terminate()
    try:
        process.wait(kill_after)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running(argv, log, ready, *, timeout=180, kill_after=20, **options):
    """Run a server, with its output appended to `log`, from when `ready()` holds."""
    with Path(log).open("ab") as out:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.STDOUT, **options
        )
    try:
        settled = False
        with contextlib.suppress(TimeoutError):
            settled = eventually(lambda: process.poll() is not None or ready(), timeout)
        if process.poll() is not None or not settled:
            tail = Path(log).read_text(errors="replace")[-4000:]
            raise RuntimeError(f"{argv[0]} did not start:\n{tail}")
        yield process
    finally:
        stop(process, kill_after)
