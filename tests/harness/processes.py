"""Ports and child processes for tests, demos and benchmarks."""

import contextlib
import random
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
_handed_out = set()


def free_port(count=1):
    """The first of `count` consecutive free ports, below the range that clients are given."""
    while True:
        first = random.SystemRandom().randrange(12000, 32000)
        ports = range(first, first + count)
        if _handed_out.isdisjoint(ports) and all(map(_is_free, ports)):
            _handed_out.update(ports)
            return first


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def accepts(port, host=HOST):
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True


def eventually(condition, timeout=30, what=None):
    """The first true result of `condition`. The timeout only ends a test that has failed."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what or condition}")
        time.sleep(0.02)
    return result


def stop(process, patience=20):
    process.terminate()
    try:
        process.wait(patience)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running(argv, log, ready, *, timeout=180, patience=20, **options):
    """Run a server, with its output appended to `log`, from when `ready()` holds."""
    with Path(log).open("ab") as out:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.STDOUT, **options
        )
    try:
        with contextlib.suppress(TimeoutError):
            eventually(lambda: process.poll() is not None or ready(), timeout)
        if process.poll() is not None or not ready():
            tail = Path(log).read_text(errors="replace")[-4000:]
            raise RuntimeError(f"{argv[0]} did not start:\n{tail}")
        yield process
    finally:
        stop(process, patience)
