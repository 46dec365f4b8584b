"""What a request over AMQP or STOMP also needs where the broker has MQTT clients."""

from mqgate.brokers.rabbitmq.mqtt.names import RESERVED_STARTS, as_seen, reserved_start
from mqgate.config import Snapshot
from mqgate.policy.request import Request, Wildcard


def exchanges(snapshot: Snapshot) -> set[str]:
    """Those that MQTT clients use. Empty if there is no such listener."""
    return {
        listener.options.exchange
        for listener in snapshot.listeners.values()
        if (listener.broker_type, listener.protocol) == ("rabbitmq", "mqtt")
    }


def with_reservation(request: Request, snapshot: Snapshot) -> Request:
    """A request on a queue, marked as reserved if that can be the session of a listener here."""
    name = request.name
    if request.unless_denied or not (isinstance(name, str) and name.startswith(RESERVED_STARTS)):
        return request
    return request._replace(reserved_start=reserved_start(name, bool(exchanges(snapshot))))


def also_required(request: Request, snapshot: Snapshot) -> tuple[Request, ...]:
    if request.kind == "queue" and (reserved := with_reservation(request, snapshot)) != request:
        return (reserved,)
    if request.action != "write":
        return ()
    key = request.routing_key
    if (
        isinstance(key, str)
        and (seen := as_seen(key)) != key
        and request.name in exchanges(snapshot)
    ):
        # Subscribers see the key `site.x/bob.alice` as bob's topic `site/x/bob/alice`.
        return (request._replace(routing_key=seen, binding_key=None),)
    if request.kind == "queue" and isinstance(request.name, Wildcard) and exchanges(snapshot):
        # A route to the default exchange that keeps each message's key reaches sessions too.
        return tuple(
            request._replace(name=f"{start}*", reserved_start=start) for start in RESERVED_STARTS
        )
    return ()
