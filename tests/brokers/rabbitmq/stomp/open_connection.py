"""A logged-in STOMP connection without sockets: a filter that a test feeds plain bytes."""

import re

from mqgate.brokers.rabbitmq.state import RabbitMq
from mqgate.brokers.rabbitmq.stomp.filter import StompFilter
from tests.support.drivers.activemq import stomp_frame
from tests.support.sessions import DrivenFilter, FilterHarness

GENERATED = ["amq.gen-*", "stomp-subscription-*"]
RULES = [
    {"users": "*", "allow": "all", "queue": "mine*", "exchange": "mine*"},
    {"users": "*", "allow": "all", "queue": GENERATED, "declarer_only": True},
    {
        "users": "*",
        "allow": ["read", "write"],
        "exchange": ["amq.topic", "events"],
        "routing_key": "ok.>",
    },
    {"users": "*", "allow": "read", "queue": "readable"},
    {"users": "*", "allow": "write", "queue": "writable"},
    {"users": "*", "allow": ["create", "bind", "read"], "queue": "lasting"},
    {"users": "*", "deny": "all", "queue": ["mine.secret", "mine/secret"]},
]
USERS = {name: {"password": f"{name}-pw"} for name in ("alice", "bob")}


def stomp_harness(rules=RULES, users=USERS, limits=None, **listener):
    listener = {"broker_type": "rabbitmq", **listener}
    return FilterHarness("stomp", rules, users, listener, limits=limits or {})


def frame(command, body=b"", **headers):
    """An underscore in a header's name stands for a dash."""
    return stomp_frame(command, {key.replace("_", "-"): it for key, it in headers.items()}, body)


def send(destination, body=b"hello", **headers):
    return frame("SEND", body, destination=destination, **headers)


def subscribe(destination, id="1", **headers):
    return frame("SUBSCRIBE", destination=destination, id=id, **headers)


def receipt(id):
    return frame("RECEIPT", receipt_id=id) + b"\n"


def header(name, data):
    return re.findall(rf"\n{name}:(.*)", data.decode())[-1]


def is_disconnect(data):
    """Whether the broker got nothing but mqgate's own DISCONNECT."""
    return bool(re.fullmatch(rb"\n*DISCONNECT\nreceipt:mqgate-\w+\n\n\0", data))


class OpenConnection(DrivenFilter):
    def __init__(self, session, version=b"1.2", broker=None, look_ups=None):
        session.open_vhost("/")
        terms = {b"accept-version": version}
        self.filter = StompFilter(session, "/", terms, broker or RabbitMq(), look_ups)

    def answer(self, forwarded):
        """As the broker, give the last receipt that was asked for."""
        return self.broker(receipt(header("receipt", forwarded)))

    def last_error(self, forwarded):
        """The text that ends the connection, after the broker got nothing but a DISCONNECT."""
        assert is_disconnect(forwarded), forwarded
        error = self.answer(forwarded)
        assert error.startswith(b"ERROR\n")
        assert self.filter.closing
        return error.partition(b"\n\n")[2].rstrip(b"\0\n").decode()
