import contextlib
import itertools

from mqgate.runtime.login_relay import is_token
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.connect import Will
from mqgate.wire.mqtt.packets import Auth
from mqgate.wire.mqtt.properties import Property
from tests.brokers.rabbitmq.frames import Queue
from tests.support import websocket_frames
from tests.support.drivers.base import END, Driver, Refusal
from tests.support.drivers.rabbitmq import Amqp
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD
from tests.support.mqtt import MqttSocket

_BEARER = "OAUTHBEARER"


def _bearing(token):
    return b"n,,\x01auth=Bearer %b\x01\x01" % token.encode()


class _Closed(Refusal, ConnectionError):
    """MQTT 3.1.1 does not tell the two apart."""


class Mqtt(Driver):
    """A destination is a topic. A close is a refusal, and the next request connects again."""

    protocol, version = "mqtt", V3_1_1
    keep_alive = 0
    will = None
    _open = MqttSocket

    def __init__(self, port):
        super().__init__(self._open(port, self.version))
        self._port, self._login, self._is_closed = port, None, False

    def log_in(self, user, password):
        self._login = user, password
        if reason := self._connect(user, password).reason:
            raise Refusal(Reason(reason).name)

    def _connect(self, user, password):
        return self.client.connect(user, password, keep_alive=self.keep_alive, will=self.will)

    def _reopen(self):
        if self._is_closed:
            self.client.__exit__()
            self.client = self._open(self._port, self.version)
            self.socket, self._is_closed = self.client.socket, False
            self.log_in(*self._login)

    @contextlib.contextmanager
    def _refused_by_close(self):
        try:
            yield
        except ConnectionError as error:
            self._is_closed = True
            raise _Closed(str(error)) from None

    def message(self, destination, body):
        return self.client.publishing(destination, body)

    def send(self, destination, body):
        self._reopen()
        super().send(destination, body)

    def await_acknowledgement(self):
        with self._refused_by_close():
            answer = self.client.answer()
        self._is_closed = answer.type is Type.DISCONNECT
        if answer.reason >= Reason.UNSPECIFIED_ERROR:
            raise Refusal(Reason(answer.reason).name)
        assert answer.type is Type.PUBACK, answer

    def subscribe(self, destination, offset=0):
        self._reopen()
        if self.client.subscribe(destination) != [1]:
            raise Refusal("the subscription was refused")

    def take(self):
        with self._refused_by_close():
            return [self.client.delivery().payload]

    def say_goodbye(self):
        self.client.send(packets.disconnect())


class MqttWithWill(Mqtt):
    will = Will("ok-will", b"gone", 1, False, {})


class MqttOnActiveMq(MqttWithWill):
    """For the soak, which expects queues.

    A stored session at the broker collects each topic's messages for `read_back`. They are retained
    too, so that a client which subscribes late gets the last.
    """

    name, broker_type, denial_closes = "activemq-mqtt", "activemq", True

    @classmethod
    def direct(cls, brokers):
        return Mqtt.connect(brokers.activemq.mqtt_port, "direct")

    @classmethod
    def _resume(cls, brokers, destination):
        direct = MqttSocket(brokers.activemq.mqtt_port)
        direct.connect("direct", client_id=destination, clean=False)
        return direct

    @classmethod
    def create(cls, brokers, *destinations):
        for destination in destinations:
            with cls._resume(brokers, destination) as direct:
                direct.subscribe(destination)

    @classmethod
    def read_back(cls, brokers, destination):
        with cls.direct(brokers) as sender:
            sender.send(destination, END)
        with cls._resume(brokers, destination) as direct:
            stored = itertools.takewhile(lambda it: it.payload != END, iter(direct.delivery, None))
            return [it.payload for it in stored if not it.retain]  # that one is sent once more

    def message(self, destination, body):
        return self.client.publishing(destination, body, retain=True)


class Mqtt5(Mqtt):
    """It gives a token by enhanced authentication, so that it can give another later."""

    version = V5

    def _connect(self, user, password):
        if not is_token(password.encode()):
            return super()._connect(user, password)
        method, data = Property.AUTHENTICATION_METHOD, Property.AUTHENTICATION_DATA
        return self.client.connect(properties={method: _BEARER, data: _bearing(password)})

    def authenticate_again(self, token):
        self.client.send(Auth(Reason.REAUTHENTICATE, _BEARER, _bearing(token)).encode())
        answer = self.client.answer()
        if answer.type is not Type.AUTH:
            raise Refusal(Reason(answer.reason).name)


class MqttOnRabbitMq(Mqtt5):
    """As `MqttOnActiveMq`, but a queue of the topic's name collects its messages."""

    name, broker_type = "rabbitmq-mqtt", "rabbitmq"

    @classmethod
    def direct(cls, brokers):
        return Mqtt.connect(brokers.rabbitmq.plugin_ports["mqtt"], ACCOUNT, PASSWORD)

    @classmethod
    def create(cls, brokers, *destinations):
        Amqp.create(brokers, *destinations)
        with Amqp.direct(brokers) as direct:
            for each in destinations:
                direct.client.call(Queue.Bind(queue=each, exchange="amq.topic", routing_key=each))

    @classmethod
    def read_back(cls, brokers, destination):
        return Amqp.read_back(brokers, destination)

    def message(self, destination, body):
        return self.client.publishing(destination, body, retain=True)

    def await_acknowledgement(self):
        """A denial has a code here, so a close is none."""
        if reason := self.client.answer().reason:
            raise Refusal(Reason(reason).name)


class _MqttWebSocket(MqttSocket):
    def __init__(self, port, version):
        super().__init__(port, version)
        self._stream = websocket_frames.upgrade(self.socket, self._stream)

    def send(self, data):
        super().send(websocket_frames.frame(data))


class MqttOverWebSocket(MqttOnRabbitMq):
    name, is_websocket = "mqtt-websocket", True
    _open = _MqttWebSocket

    def message(self, destination, body):
        return websocket_frames.frame(super().message(destination, body))
