"""mqgate's own requests to a broker, and the steps of a login there."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from mqgate.brokers.kafka.protocol.versions import BrokerVersions
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError, WrongLogin
from mqgate.identity.scram import ScramClient
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message, requests
from mqgate.wire.kafka.framing import INT32, SIZE_BYTES, framed
from mqgate.wire.kafka.messages import Header

_MAX_RESPONSE_BYTES = 16 << 20
_HANDSHAKE_FOR_BARE_TOKENS, _HANDSHAKE_FOR_AUTHENTICATE = 0, 1  # versions of SaslHandshake
_REFUSED = "the broker refuses the service account's name or password"


class MechanismOff(BrokerUnavailable):
    """The broker's port has logins, but not by this mechanism."""


class Requester(Protocol):
    """A `ControlConnection`, or the way through the filter of one that is being relayed."""

    versions: BrokerVersions

    async def ask(self, api: str, version: int, **fields: Any) -> Message: ...
    async def wait(self, work: Callable[[], Awaitable[Any]]) -> Any: ...


class ControlConnection:
    """One request at a time, over a stream that no relay is reading. Begin with `open`."""

    versions: BrokerVersions

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def open(self, account: Account) -> float:
        """Learn the broker's versions and log in. Returns the seconds for which that holds."""
        await self.learn_versions()
        return await log_in(self, account)

    async def learn_versions(self) -> None:
        # Every broker from 0.10 on answers version 0, even before a login.
        self.versions = BrokerVersions(await self._ask(Header("ApiVersions", 0)))

    async def ask(self, api: str, version: int, **fields: Any) -> Message:
        """In `version`, or else in the nearest that the broker offers."""
        return await self._ask(Header(api, self.versions.nearest(api, version)), **fields)

    async def wait(self, work: Callable[[], Awaitable[Any]]) -> Any:
        return await work()

    async def _ask(self, header: Header, **fields: Any) -> Message:
        try:
            request = header.write_request(requests(header.api)(**fields))
            return header.read_response(await self._round_trip(request))
        except (Disconnected, ProtocolError) as error:
            raise BrokerUnavailable(f"no answer to {header.api}: {error}") from None

    async def send_bare_token(self, token: bytes) -> bytes:
        """Before Kafka 1.0, a token has no header, and the broker refuses one by closing."""
        try:
            return (await self._round_trip(framed(token)))[SIZE_BYTES:]
        except Disconnected:
            raise WrongLogin from None

    async def _round_trip(self, frame: bytes) -> bytes:
        await self._stream.send_all(frame)
        start = await self._stream.read_exactly(SIZE_BYTES)
        (size,) = INT32.unpack(start)
        if not 0 <= size <= _MAX_RESPONSE_BYTES:
            raise ProtocolError("it does not speak Kafka, or it needs upstream.tls")
        return start + await self._stream.read_exactly(size)


async def log_in(broker: Requester, account: Account) -> float:
    """Log in with one of mqgate's accounts, or again. Returns the seconds for which that holds."""
    if account.username is None:
        return math.inf
    await choose_mechanism(broker, account.mechanism)
    try:
        lifetime_ms = await exchange_tokens(broker, account)
    except WrongLogin:
        raise BrokerUnavailable(_REFUSED) from None
    return lifetime_ms / 1000 or math.inf


async def choose_mechanism(broker: Requester, mechanism: str) -> None:
    has_headers = broker.versions.offers("SaslAuthenticate")
    version = _HANDSHAKE_FOR_AUTHENTICATE if has_headers else _HANDSHAKE_FOR_BARE_TOKENS
    offer = await broker.ask("SaslHandshake", version, mechanism=mechanism)
    if not offer.error_code:
        return
    # On a port without SASL, an old broker lists the mechanisms of its other ports.
    if offer.mechanisms and offer.error_code != codes.ILLEGAL_SASL_STATE:
        offered = ", ".join(offer.mechanisms)
        raise MechanismOff(f"the broker offers {offered} on this port, not {mechanism}")
    raise BrokerUnavailable(f"the broker offers no login on this port, not {mechanism}")


async def send_token(broker: Requester, token: bytes) -> tuple[bytes, int]:
    """The broker's reply, and the login's lifetime in milliseconds. Raises `WrongLogin`."""
    if isinstance(broker, ControlConnection) and not broker.versions.offers("SaslAuthenticate"):
        return await broker.send_bare_token(token), 0
    answer = await broker.ask("SaslAuthenticate", 1, auth_bytes=token)
    if answer.error_code:
        raise WrongLogin
    return bytes(answer.auth_bytes), answer.session_lifetime_ms


async def exchange_tokens(broker: Requester, account: Account) -> int:
    """Returns the login's lifetime in milliseconds. Raises `WrongLogin`."""
    name, password = account.username or "", account.password or b""
    if account.mechanism == "PLAIN":
        _, lifetime_ms = await send_token(broker, b"\0%b\0%b" % (name.encode(), password))
        return lifetime_ms
    scram = ScramClient(account.mechanism, name, password)
    try:
        challenge, _ = await send_token(broker, scram.first())
        proof = await broker.wait(lambda: scram.answer(challenge))
        signature, lifetime_ms = await send_token(broker, proof)
        scram.check(signature)
    except ValueError as error:
        raise BrokerUnavailable(f"the broker's SCRAM answer is wrong: {error}") from None
    return lifetime_ms
