import pytest

from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.connection import GrpcConnection, grpc_harness
from tests.brokers.rocketmq.grpc.official import OK, SERVER_ERROR, api


def endpoints(host, port, scheme="IPv4"):
    return {"scheme": scheme, "addresses": [{"host": host, "port": port}]}


def queue(where, name="broker-a"):
    broker = {"name": name, "endpoints": where}
    return {"topic": {"name": "orders"}, "broker": broker, "accept_message_types": ["FIFO"]}


def route(where):
    return api.QueryRouteResponse(status={"code": OK}, message_queues=[queue(where)] * 2)


def assignment(where):
    assignments = [{"message_queue": queue(where)}]
    return api.QueryAssignmentResponse(status={"code": OK}, assignments=assignments)


DIALLED = endpoints("mq.test", 443, "DOMAIN_NAME")


@pytest.mark.parametrize(("rpc", "reply"), [("QueryRoute", route), ("QueryAssignment", assignment)])
@pytest.mark.parametrize(
    ("listener", "dialled", "expected"),
    [
        ({}, DIALLED, DIALLED),
        ({}, {}, endpoints("127.0.0.1", 7000)),
        ({"advertise": "gate.test"}, DIALLED, endpoints("gate.test", 7000, "DOMAIN_NAME")),
        ({"advertise": "[fd00::1]:9000"}, DIALLED, endpoints("fd00::1", 9000, "IPv6")),
    ],
)
def test_endpoints_point_at_mqgate(rpc, reply, listener, dialled, expected):
    connection = GrpcConnection(grpc_harness(**listener))
    request = official.every_request("orders", "workers")[rpc]
    request.endpoints.CopyFrom(type(request.endpoints)(**dialled))
    seen = connection.call(rpc, request)
    connection.reply(reply(endpoints("10.0.0.9", 8081)))
    assert seen.messages(type(reply(expected))) == [reply(expected)]


def test_a_topic_behind_several_local_proxies_is_an_error_rather_than_half_served():
    connection = GrpcConnection(grpc_harness())
    seen = connection.call("QueryRoute", api.QueryRouteRequest(topic={"name": "orders"}))
    queues = [queue(endpoints("10.0.0.8", 8081)), queue(endpoints("10.0.0.9", 8081), "broker-b")]
    connection.reply(api.QueryRouteResponse(status={"code": OK}, message_queues=queues))
    assert seen.statuses == [SERVER_ERROR]
    assert b"cluster mode" in seen.data


def test_clients_are_not_sent_to_a_metrics_collector():
    connection = GrpcConnection(grpc_harness())
    command = official.subscribing("orders", "workers")
    seen = connection.call("Telemetry", command)
    command.settings.metric.MergeFrom(type(command.settings.metric)(on=True, endpoints=DIALLED))
    connection.reply(command, end=False)
    command.settings.metric.Clear()
    assert seen.messages(api.TelemetryCommand) == [command]
