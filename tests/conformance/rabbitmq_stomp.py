"""A client and a stand-in for STOMP as RabbitMQ speaks it."""

from tests.support import drivers
from tests.support.drivers.base import Refusal
from tests.support.stand_ins import _stomp


class Reconnecting(drivers.Stomp):
    """A denial ends the connection, so it opens another, as STOMP's client libraries do."""

    def __init__(self, port):
        super().__init__(port)
        self._port = port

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


def serve(connection):
    for answer in _stomp(connection):
        if answer.startswith(b"ERROR"):
            yield b"ERROR\nmessage:Bad CONNECT\n\nAccess refused for user\0\n"
        else:
            yield answer.replace(b"CONNECTED\n", b"CONNECTED\nserver:RabbitMQ/4.2.5\n")
