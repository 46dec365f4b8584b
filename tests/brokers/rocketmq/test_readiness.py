"""Readiness with `login: client`, in front of a stand-in that accepts any login."""

import pytest

from mqgate.errors import AcceptsAnyLogin
from tests.brokers.rocketmq.helpers import probe, users
from tests.support.gate import write_files
from tests.support.stand_ins import stand_in


@pytest.mark.parametrize("protocol", ["rocketmq", "rocketmq-grpc"])
def test_a_broker_that_accepts_a_made_up_login_is_not_ready(protocol, tmp_path):
    with stand_in("rocketmq") as broker, stand_in("rocketmq-grpc") as proxy:
        listeners = [
            each.listener | {"upstream": each.listener["upstream"] | {"login": "client"}}
            for each in (broker, proxy)
        ]
        config = write_files(tmp_path, listeners, users("alice"), [])
        with pytest.raises(AcceptsAnyLogin, match="white list"):
            probe(config, protocol)
