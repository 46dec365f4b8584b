"""How long mqgate's own OpenWire connection waits for an answer."""

import contextlib
from unittest import mock

import pytest
import trio

from mqgate.brokers.activemq.openwire.upstream import ControlConnection
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.upstream import ANSWER_SECONDS
from mqgate.wire.openwire.layouts import Type


@pytest.mark.parametrize("ahead", [Type.DISPATCH, Type.KEEP_ALIVE])
async def test_only_a_replay_renews_the_time_to_answer(autojump_clock, ahead):
    own, arriving = ControlConnection(mock.AsyncMock()), [ahead] * 5 + [Type.RESPONSE]

    async def step():
        await trio.sleep(ANSWER_SECONDS / 2)
        return {"type": arriving.pop(0)}

    own.step = step
    with contextlib.suppress(BrokerUnavailable):
        await own.consume(Type.TOPIC, b"ActiveMQ.Advisory.Topic")
    assert (not arriving) == (ahead is Type.DISPATCH)
