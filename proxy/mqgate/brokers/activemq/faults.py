"""The ways in which ActiveMQ can fail mqgate."""

import re

from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError, WrongBroker

# What a lasting connection to the broker raises when it is lost.
BROKER_FAULTS = (BrokerUnavailable, Disconnected, ProtocolError)
UNAVAILABLE = "The broker is not available"  # all that a client is told
NO_SERVICE_ACCOUNT = "upstream.username is not set"
# The words of both the simple and the JAAS authentication plugin.
_WRONG_PASSWORD = re.compile(rb"User name \[.*\] or password is invalid")


class NoAdvisories(BrokerUnavailable):
    """The broker is up but does not report its destinations, so an early retry is of no use."""


class Forbidden(BrokerUnavailable):
    """The broker's own ACLs refused a request of mqgate's."""


class AccountRefused(BrokerUnavailable):
    """A security plugin turned a login away. `text` is the broker's, and is never logged."""

    def __init__(self, text: bytes, cause: str = "") -> None:
        super().__init__(f"the broker refused the service account {cause}".strip())
        # Otherwise the login may have passed, as a guest's, and only a right be missing.
        self.is_wrong_password = bool(_WRONG_PASSWORD.match(text))


def not_classic(name: str) -> WrongBroker:
    return WrongBroker(
        f"the broker is {name}, which reads destination names differently;"
        " this listener is for ActiveMQ Classic only"
    )
