"""Unfinished STOMP frames and MQTT packets of a user who may send them, at the default limits."""

import contextlib
import select

import pytest

from mqgate.wire.mqtt.fields import varint
from tests.support.drivers import MqttOnActiveMq, Stomp
from tests.system.limits.conftest import assert_serves

CONNECTIONS = 16
FRAME_BYTES = 99 << 20  # just under the most that ActiveMQ takes; a longer frame is refused
FILLING = b"x" * (1 << 18)
SEND = b"SEND\ndestination:/queue/ok-1\n"
STARTS = {
    "until NUL": (Stomp, SEND + b"\n"),
    "counted": (Stomp, SEND + b"amq-msg-type:text\ncontent-length:%d\n\n" % FRAME_BYTES),
    "with a will": (MqttOnActiveMq, b"\x30" + varint(6 + FRAME_BYTES) + b"\0\4ok-1"),
}


def send_until_not_read(sockets):
    """Returns how much was sent, on all of them."""
    left = dict.fromkeys(sockets, FRAME_BYTES - 1)
    while ready := select.select([], [each for each in left if left[each]], [], 1)[1]:
        for sock in ready:
            left[sock] -= sock.send(FILLING[: left[sock]])
    return sum(FRAME_BYTES - 1 - each for each in left.values())


@pytest.mark.parametrize(("driver", "start"), STARTS.values(), ids=STARTS)
def test_sixteen_unfinished_frames_stay_within_the_budget(gate, driver, start):
    """Together they are three times the address space that mqgate has here."""
    with contextlib.ExitStack() as stack:
        port = gate.ports[driver.name]
        sockets = [
            stack.enter_context(driver.connect(port, "alice")).socket for _ in range(CONNECTIONS)
        ]
        for sock in sockets:
            sock.sendall(start)
        sent = send_until_not_read(sockets)
        assert FRAME_BYTES // 2 < sent < CONNECTIONS * FRAME_BYTES // 4
        assert_serves(gate, driver)
        assert not select.select(sockets, [], [], 0)[0]  # none was closed
    assert not gate.events("internal_error")
