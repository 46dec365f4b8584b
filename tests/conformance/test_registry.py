from mqgate.config.protocols import PROTOCOLS
from tests.conformance.adapters import ADAPTERS


def test_every_pair_of_broker_and_protocol_has_an_adapter():
    registered = {(traits.broker, protocol) for protocol, traits in PROTOCOLS.items()}
    assert registered == {(each.broker_type, each.protocol) for each in ADAPTERS}
