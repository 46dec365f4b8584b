"""SASL mechanisms: the server's side of each conversation."""

from collections.abc import Callable
from typing import Protocol

from mqgate.identity.attempt import Attempt
from mqgate.identity.scram import ScramServer
from mqgate.identity.users import BadLogin, Login


class Mechanism(Protocol):
    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        """The reply to the client's token and, at the last step, the login. Raises `BadLogin`."""


class Plain:
    """RFC 4616."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        parts = token.split(b"\0")
        if len(parts) != 3:
            raise BadLogin("malformed PLAIN message")
        acting_as, name, password = parts
        if acting_as not in (b"", name):
            raise BadLogin("a client cannot act as another user")
        return b"", await self._attempt.by_password(name, password)


class Anonymous:
    """RFC 4505. The token is a free remark, and is ignored."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        return b"", await self._attempt.unnamed()


MECHANISMS: dict[str, Callable[[Attempt], Mechanism]] = {
    "PLAIN": Plain,
    "ANONYMOUS": Anonymous,
    "SCRAM-SHA-256": ScramServer,
    "SCRAM-SHA-512": ScramServer,
}


def start_mechanism(attempt: Attempt) -> Mechanism:
    if attempt.mechanism not in MECHANISMS:
        raise BadLogin("unknown mechanism")
    return MECHANISMS[attempt.mechanism](attempt)
