"""A stand-in for STOMP as RabbitMQ speaks it."""

from tests.support.stand_ins import _stomp


def serve(connection):
    for answer in _stomp(connection):
        if answer.startswith(b"ERROR"):
            yield b"ERROR\nmessage:Bad CONNECT\n\nAccess refused for user\0\n"
        else:
            yield answer.replace(b"CONNECTED\n", b"CONNECTED\nserver:RabbitMQ/4.2.5\n")
