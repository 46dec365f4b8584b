"""The ways in which ActiveMQ can fail mqgate."""

from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError, WrongBroker

# What a lasting connection to the broker raises when it is lost.
BROKER_FAULTS = (BrokerUnavailable, Disconnected, ProtocolError)
UNAVAILABLE = "The broker is not available"  # all that a client is told


class NoAdvisories(BrokerUnavailable):
    """The broker is up but does not report its destinations, so an early retry is of no use."""


def not_classic(name: str) -> WrongBroker:
    return WrongBroker(
        f"the broker is {name}, which reads destination names differently;"
        " this listener is for ActiveMQ Classic only"
    )
