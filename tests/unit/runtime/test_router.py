"""Which address at mqgate each broker of a cluster gets."""

import errno

import pytest
import trio

from mqgate.addresses import Endpoint
from mqgate.runtime.router import AddressScheme, BrokerRouter
from tests.support.sessions import FilterHarness

DIALLED = Endpoint("10.0.0.9", 7000)
SPARE = 99  # a broker that clients can do without
SCHEME = AddressScheme(
    port_in_range=lambda node, ports: ports[node % len(ports)],
    sidecar=lambda node, template: template.replace("{id}", str(node)),
    log_fields=lambda node: {"node": node},
    is_needed=lambda node: node != SPARE,
)


def routing(nodes, **listener):
    harness = FilterHarness("kafka", [], listener=listener)
    router = BrokerRouter(harness.context, SCHEME)
    router.set_addresses({node: Endpoint("broker", node) for node in nodes})
    return harness, router


def advertised(router):
    trio.run(router.open_ports, router.addresses)
    found = {node: router.advertised_address(node, DIALLED) for node in router.addresses}
    return {node: str(address) for node, address in found.items() if address}


@pytest.mark.parametrize(
    ("listener", "addresses", "unmapped"),
    [
        ({"broker_ports": "9100-9109"}, {1: "10.0.0.9:9101", 2: "10.0.0.9:9102"}, []),
        ({"broker_ports": {"2": 9200}, "advertise": "mq.test:1"}, {2: "mq.test:9200"}, [1]),
        ({"sidecars": "mq-{id}:9092"}, {1: "mq-1:9092", 2: "mq-2:9092"}, []),
        ({"advertise": "mq.test:1"}, {1: "mq.test:1"}, [2]),
        ({}, {1: "10.0.0.9:7000"}, [2]),
    ],
)
def test_each_broker_has_an_address_or_a_reason(listener, addresses, unmapped):
    _, router = routing([1, 2], **listener)
    assert (advertised(router), list(router.unmapped)) == (addresses, unmapped)


@pytest.mark.parametrize("order", [[1, 11], [11, 1]])
def test_a_clash_goes_to_the_lowest_key_whichever_was_seen_first(order):
    _, router = routing(order[:1], broker_ports="9100-9109")
    assert router.broker_at(9101) == order[0]
    router.set_addresses({node: Endpoint("broker", node) for node in order})
    assert (advertised(router), router.ports) == ({1: "10.0.0.9:9101"}, {1: 9101})
    assert router.unmapped == {11: "port 9101 leads to 1; set broker_ports by name"}


def test_a_spare_broker_gets_no_port_of_the_listeners_and_is_not_missed():
    _, router = routing([SPARE])
    assert (advertised(router), router.unmapped) == ({}, {})


def test_a_port_is_opened_once_and_again_after_a_reload():
    harness, router = routing([1], broker_ports="9100-9109")
    for ports in ("9100-9109", "9200-9209", "9100-9109"):
        harness.listener["broker_ports"] = ports
        harness.change_rules([])
        assert advertised(router) == advertised(router)
    assert harness.opened_ports == [9101, 9201, 9101]
    assert (router.is_broker_port(9105), router.is_broker_port(9201)) == (True, False)


def test_a_port_that_cannot_be_bound_is_logged_and_not_advertised():
    async def refuse(listener, port):
        raise OSError(errno.EADDRINUSE, "in use")

    harness, router = routing([1], broker_ports="9100-9109")
    harness.open_port = refuse
    assert advertised(router) == {}
    [event] = harness.events("broker_port_failed")
    assert (event["node"], event["port"], event["reason"]) == (1, 9101, "in use")
