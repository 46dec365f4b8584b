from mqgate.spec import broker_specs
from tests.conformance.adapters import ADAPTERS


def test_every_pair_of_broker_and_protocol_has_an_adapter():
    registered = {(name, each) for name, spec in broker_specs().items() for each in spec.protocols}
    assert registered == {(each.broker_type, each.protocol) for each in ADAPTERS}
