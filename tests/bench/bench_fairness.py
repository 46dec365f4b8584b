"""How long one client can hold up another: a bystander's longest wait beside each costly input.

Both clients share one worker. The broker is a stand-in with a process for each connection, so
that a wait is mqgate's doing.
"""

import contextlib
import functools
import inspect
import math
import multiprocessing
import socket
import socketserver
import statistics
import threading
import time

from mqgate.spec import broker_for
from tests.bench.measure import Row, cpu_seconds
from tests.support.drivers import DRIVERS
from tests.support.gate import gate
from tests.support.processes import HOST
from tests.support.stand_ins import StandIn
from tests.system.limits.costly import INPUTS
from tests.system.limits.servers import SERVERS
from tests.system.soak.traffic import RULES, USERS

BOUND_MS = 100
SECONDS = 0.6  # of a flood
SUSPECTS, ROUNDS = 2, 3  # every input is sent once, and the worst again
SLICE = 1 << 18
_processes = multiprocessing.get_context("fork")


class ForkingStandIn(socketserver.ForkingMixIn, StandIn):
    max_children = 1000


@contextlib.contextmanager
def forked(work, *arguments):
    process = _processes.Process(target=work, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def discard(sock):
    with contextlib.suppress(OSError):
        while sock.recv(SLICE):
            pass


def send(sock, chunks, deadline):
    """Returns the thread that reads the answers, so that they never hold the sender back."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SLICE)
    reader = threading.Thread(target=discard, args=(sock,), daemon=True)
    reader.start()
    for chunk in map(memoryview, chunks):
        for at in range(0, len(chunk), SLICE):
            if time.monotonic() > deadline:
                return reader
            sock.sendall(chunk[at : at + SLICE])
    return reader


def as_user(driver, port, make, began, sent):
    """A list's connection is kept, since its end would spare mqgate the rest of the work."""
    client = driver.connect(port, "alice")
    chunks = make(client)
    began.set()
    is_flood = not isinstance(chunks, list)
    if is_flood:
        client.socket.settimeout(SECONDS)
        with contextlib.suppress(TimeoutError):  # mqgate may have stopped reading, to pace it
            send(client.socket, chunks, time.monotonic() + SECONDS)
        sent.set()
        client.reset_on_close()
    else:
        reader = send(client.socket, chunks, math.inf)
        sent.set()
        reader.join()
        raise ConnectionError("mqgate closed the connection")


def as_stranger(driver, port, make, began, sent):
    """From an address of its own, since wrong logins slow down others from the same one."""
    chunks = make()
    began.set()
    deadline = time.monotonic() + SECONDS
    while (left := deadline - time.monotonic()) > 0:
        with (
            contextlib.suppress(ConnectionError, TimeoutError),
            socket.create_connection((HOST, port), left, ("127.0.0.2", 0)) as sock,
        ):
            reader = send(sock, chunks, deadline)
            sock.shutdown(socket.SHUT_WR)
            reader.join(left)
    sent.set()


def round_trip_ms(bystander):
    request = bystander.message("ok-1", b"bystander")
    began = time.perf_counter()
    bystander.socket.sendall(request)
    bystander.await_acknowledgement()
    return 1000 * (time.perf_counter() - began)


def longest_wait(running, driver, bystander, make):
    def is_busy():
        """Watches for a tenth of a second."""
        cpu, start = cpu_seconds(running.process.pid), time.monotonic()
        while (took := time.monotonic() - start) < 0.1:
            waits.append(round_trip_ms(bystander))
            time.sleep(0.002)
        return cpu_seconds(running.process.pid) - cpu > took / 3

    waits, began, sent = [], _processes.Event(), _processes.Event()
    role = as_user if inspect.signature(make).parameters else as_stranger
    with forked(role, driver, running.port, make, began, sent) as costly:
        while costly.is_alive() and not began.wait(0.1):
            pass
        while True:
            # Asked first, so that mqgate's rest is seen after the last byte.
            is_sent = sent.is_set()
            if (not is_busy() and is_sent) or not costly.is_alive():
                break
        if costly.exitcode:
            raise RuntimeError(f"a limit cut the input short:\n{running.log.read_text()[-1000:]}")
    while is_busy():  # with the end of that connection
        pass
    return max(waits)


@contextlib.contextmanager
def measuring(folder, driver):
    """A function that sends an input, and gives the bystander's longest wait."""
    lookups = broker_for(driver.protocol, driver.broker_type).protocols[driver.protocol].lookups
    served = [(driver.protocol, SERVERS.get(driver.name))]
    served += [(lookups.protocol, None)] if lookups else []
    with contextlib.ExitStack() as stack:
        brokers = [stack.enter_context(ForkingStandIn(it, serve=serve)) for it, serve in served]
        for broker in brokers:
            stack.enter_context(forked(broker.serve_forever))
        listeners = [broker.listener for broker in brokers]
        listeners[0] = driver.listener(listeners[0]["upstream"])
        running = stack.enter_context(gate(folder / driver.name, listeners, USERS, RULES))
        bystander = stack.enter_context(driver.connect(running.port, "bob"))
        round_trip_ms(bystander)
        yield functools.partial(longest_wait, running, driver, bystander)


def rows(folder):
    for driver in DRIVERS:
        inputs = INPUTS[driver.name]
        with measuring(folder, driver) as measure:
            first = {name: measure(make) for name, make in inputs.items()}
            waits = {
                name: [first[name], *(measure(inputs[name]) for _ in range(ROUNDS - 1))]
                for name in sorted(first, key=first.get)[-SUSPECTS:]
            }
        worst = max(waits, key=lambda name: statistics.median(waits[name]))
        title = f"{driver.name}: a bystander's longest wait, beside {worst}"
        yield Row(title, "ms", waits[worst], "the bound", [BOUND_MS] * ROUNDS, at_most=1)
