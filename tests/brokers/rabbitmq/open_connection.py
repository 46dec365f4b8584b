"""An open AMQP connection without sockets: a filter that a test feeds plain bytes."""

from mqgate.brokers.rabbitmq.amqp.filter import AmqpFilter, Tuning
from mqgate.brokers.rabbitmq.amqp.frontend import AmqpFrontend
from mqgate.runtime.broker import Brokers
from tests.brokers.rabbitmq.frames import Channel, method
from tests.support.sessions import DrivenFilter

RULES = [
    {"users": "alice", "allow": "all", "queue": ["mine*", "amq.gen-*"], "exchange": "mine*"},
    {"users": "alice", "allow": ["read", "write"], "exchange": "topic", "routing_key": "ok.>"},
    {"users": "alice", "allow": "read", "exchange": "amq.topic", "routing_key": "ok.>"},
    {"users": "alice", "allow": "read", "queue": "readable", "exchange": "readable"},
    {"users": "alice", "allow": "create", "queue": "creatable", "exchange": "creatable"},
    {"users": "alice", "allow": "bind", "exchange": "bindable"},
    {"users": "alice", "deny": "all", "queue": ["mine.secret", "amq.gen-secret*"]},
]
FAILING_DECLARE = b"\x00\x28\x00\x0a\0\0\0\x06direct\x01\0\0\0\0\xce"
FORCED_CLOSE_TEXT = "ACCESS_REFUSED - operation not permitted on the default exchange"


class OpenConnection(DrivenFilter):
    """With channels 1 and 2 open."""

    def __init__(self, session, heartbeat=0, frontend=None):
        session.open_vhost("/")
        self.frontend = frontend = frontend or AmqpFrontend(session.context, Brokers())
        tuning = Tuning(2047, 4096, heartbeat)
        self.filter = AmqpFilter(session, "/", tuning, frontend.broker, frontend.look_ups)
        self.client(method(Channel.Open(), 1), method(Channel.Open(), 2))

    def look_up(self, found):
        """Answer the filter's look-up with an exchange's type, or whether a queue exists."""
        self.filter.tasks.pop().answer(found)
        return self.to_broker()

    def answer_forced_close(self, channel=1):
        return self.broker(method(Channel.Close(403, FORCED_CLOSE_TEXT, 40, 10), channel))


def is_forced_close(data):
    """Whether the broker got nothing but the declare that makes it close the channel."""
    return data[7:] == FAILING_DECLARE
