"""What mqgate's own calls learn from the real broker."""

import pytest

from mqgate.brokers.rocketmq.grpc.frontend import GrpcFrontend
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.broker import Brokers
from tests.brokers.rocketmq.grpc.connection import grpc_harness


def frontend(upstream):
    return GrpcFrontend(grpc_harness(upstream=upstream).context, Brokers())


async def test_the_probe_knows_the_grpc_port_from_the_brokers_own(broker):
    await frontend(broker.upstream(broker.grpc)).probe()
    with pytest.raises(BrokerUnavailable):
        await frontend(broker.upstream(broker.broker)).probe()


@pytest.mark.parametrize(("change", "level"), [({}, "ok"), ({"password": "guess"}, "problem")])
async def test_doctor_tries_the_service_account(broker, change, level):
    examined = frontend({**broker.upstream(broker.grpc), **change})
    assert [finding.level for finding in await examined.examine()] == [level]
    assert broker.broker in {str(address) for _, address in examined.bypass_ports()}
