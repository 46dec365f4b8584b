"""SASL mechanisms: the server's side of each conversation."""

import re
from collections.abc import Callable, Mapping
from typing import Protocol

from mqgate.identity.attempt import Attempt
from mqgate.identity.scram import ScramServer, sasl_name
from mqgate.identity.users import BadLogin, Login

_BEARER = re.compile(rb"[ny],(?:a=([^,\x01]+))?,\x01((?:[A-Za-z]+=[^\x01]*\x01)+)\x01")


class Mechanism(Protocol):
    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        """The reply to the client's token and, at the last step, the login. Raises `BadLogin`."""


class Plain:
    """RFC 4616."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        return b"", await self._attempt.by_password(*read_plain(token))


def read_plain(message: bytes) -> tuple[bytes, bytes]:
    """The name and the password."""
    parts = message.split(b"\0")
    if len(parts) != 3:
        raise BadLogin("malformed PLAIN message")
    acting_as, name, password = parts
    if acting_as not in (b"", name):
        raise BadLogin("a client cannot act as another user")
    return name, password


class Anonymous:
    """RFC 4505. The token is optional trace text, and is ignored."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        return b"", await self._attempt.unnamed()


class External:
    """RFC 4422, by the TLS client certificate. As on RabbitMQ, the token is ignored."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        return b"", self._attempt.by_certificate()


class OAuthBearer:
    """RFC 7628. A refusal ends the exchange at once, with no error challenge first."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        acting_as, bearer = read_bearer(token)
        await self._attempt.fetch_key_of(bearer)
        login = self._attempt.by_token(bearer)
        if acting_as and sasl_name(acting_as) != login.user.name.encode():
            raise BadLogin("a client cannot act as another user")
        return b"", login


def read_bearer(token: bytes) -> tuple[bytes | None, bytes]:
    """Whom an OAUTHBEARER message asks to act as, and its token."""
    message = _BEARER.fullmatch(token)
    pairs = message[2].split(b"\x01") if message else []
    found = [pair[5:].split() for pair in pairs if pair.startswith(b"auth=")]
    if not message or len(found) != 1 or [*map(bytes.lower, found[0][:-1])] != [b"bearer"]:
        raise BadLogin("malformed OAUTHBEARER message")
    return message[1], found[0][-1]


MECHANISMS: dict[str, Callable[[Attempt], Mechanism]] = {
    "PLAIN": Plain,
    "ANONYMOUS": Anonymous,
    "EXTERNAL": External,
    "OAUTHBEARER": OAuthBearer,
    "SCRAM-SHA-256": ScramServer,
    "SCRAM-SHA-512": ScramServer,
}


def start_mechanism(
    attempt: Attempt, known: Mapping[str, Callable[[Attempt], Mechanism]] = MECHANISMS
) -> Mechanism:
    if attempt.mechanism not in known:
        raise BadLogin("unknown mechanism")
    return known[attempt.mechanism](attempt)
