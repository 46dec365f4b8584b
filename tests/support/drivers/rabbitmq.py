from tests.brokers.rabbitmq import frames
from tests.brokers.rabbitmq.frames import Basic, Channel, Confirm, Connection, Queue
from tests.support.drivers.activemq import Stomp
from tests.support.drivers.base import Driver, Refusal, arrived
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD


class _Client(frames.Client):
    def receive(self):
        frame = arrived(super().receive())
        if isinstance(frame, Channel.Close):  # so that the connection is still of use
            self.send(frames.method(Channel.CloseOk()))
            self.call(Channel.Open())
            self.call(Confirm.Select())
        if isinstance(frame, (Channel.Close, Connection.Close, Basic.Cancel)):
            raise Refusal(dict(frame))
        return frame


class Amqp(Driver):
    name = protocol = "amqp"

    def __init__(self, port):
        super().__init__(_Client(port))

    @classmethod
    def direct(cls, brokers):
        return cls.connect(brokers.rabbitmq.port, ACCOUNT, PASSWORD)

    @classmethod
    def create(cls, brokers, *destinations):
        with cls.direct(brokers) as direct:
            for destination in destinations:
                direct.client.call(Queue.Declare(queue=destination))

    def log_in(self, user, password):
        self.client.log_in(user, password)
        self.client.call(Confirm.Select())

    def message(self, destination, body):
        return frames.message("", destination, body)

    def await_acknowledgement(self):
        self.client.expect(Basic.Ack)

    def subscribe(self, destination, offset=0):
        self.client.call(Basic.Consume(queue=destination))

    def take(self):
        tag = self.client.expect(Basic.Deliver).delivery_tag
        body = self.client.read_body()
        self.client.send(frames.method(Basic.Ack(tag)))
        return [body]

    def say_goodbye(self):
        self.client.send(frames.method(Connection.Close(200, "", 0, 0), 0))
        while not isinstance(self.client.receive(), Connection.CloseOk):
            pass


class StompOnRabbitMq(Stomp):
    """A denial ends the connection, so it opens another, as STOMP's client libraries do."""

    name, broker_type, denial_closes = "rabbitmq-stomp", "rabbitmq", True

    def __init__(self, port):
        super().__init__(port)
        self._port = port

    @classmethod
    def direct(cls, brokers):
        return cls.connect(brokers.rabbitmq.plugin_ports["stomp"], ACCOUNT, PASSWORD)

    def log_in(self, user, password):
        self._login = user, password
        super().log_in(user, password)

    def _read(self):
        try:
            return super()._read()
        except Refusal as refusal:
            rest = self._stream.read()
            assert not rest.strip(), rest
            if str(refusal) == "access_refused":
                self.__exit__()
                self.__init__(self._port)
                self.log_in(*self._login)
            raise
