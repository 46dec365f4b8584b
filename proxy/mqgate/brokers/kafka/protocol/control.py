"""mqgate's own requests to a broker, and its login there as the service account."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from mqgate.brokers.kafka.protocol.versions import BrokerVersions
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.identity.scram import ScramClient
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message, requests
from mqgate.wire.kafka.framing import INT32, SIZE_BYTES, framed
from mqgate.wire.kafka.messages import Header

_MAX_RESPONSE_BYTES = 16 << 20
# Early enough that requests queued behind a long poll are still served under the old login.
_RENEW_AFTER = 0.6  # of the login's lifetime
_MIN_RENEWAL_SECONDS = 1.1  # a broker takes at most one renewal a second
_HANDSHAKE_FOR_BARE_TOKENS, _HANDSHAKE_FOR_AUTHENTICATE = 0, 1  # versions of SaslHandshake
_REFUSED = "the broker refuses the service account's name or password"


class Requester(Protocol):
    """A `ControlConnection`, or the `Call` of a connection that is already being relayed."""

    async def ask(self, api: str, version: int, **fields: Any) -> Message: ...
    async def wait(self, work: Callable[[], Awaitable[Any]]) -> Any: ...


class ControlConnection:
    """One request at a time, over a stream that no relay is reading. Begin with `open`."""

    versions: BrokerVersions

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def open(self, account: Account) -> float:
        """Learn the broker's versions and log in. Returns the seconds after which to renew."""
        # Every broker from 0.10 on answers version 0, even before a login.
        self.versions = BrokerVersions(await self._ask(Header("ApiVersions", 0)))
        if account.username is None:
            return math.inf
        if self.versions.offers("SaslAuthenticate"):
            return await log_in(self, account)
        await _choose_mechanism(self, account, _HANDSHAKE_FOR_BARE_TOKENS)
        await _exchange_tokens(self, account, self._send_bare_token)
        return math.inf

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

    async def _send_bare_token(self, token: bytes) -> bytes:
        """Before Kafka 1.0, a token has no header, and the broker refuses one by closing."""
        try:
            return (await self._round_trip(framed(token)))[SIZE_BYTES:]
        except Disconnected:
            raise BrokerUnavailable(_REFUSED) from None

    async def _round_trip(self, frame: bytes) -> bytes:
        await self._stream.send_all(frame)
        start = await self._stream.read_exactly(SIZE_BYTES)
        (size,) = INT32.unpack(start)
        if not 0 <= size <= _MAX_RESPONSE_BYTES:
            raise ProtocolError("it does not speak Kafka, or it needs upstream.tls")
        return start + await self._stream.read_exactly(size)


async def log_in(broker: Requester, account: Account) -> float:
    """Log in by SaslAuthenticate, or do so again. Returns the seconds after which to renew."""
    lifetime_ms = 0

    async def send(token: bytes) -> bytes:
        nonlocal lifetime_ms
        answer = await broker.ask("SaslAuthenticate", 1, auth_bytes=token)
        if answer.error_code:
            raise BrokerUnavailable(_REFUSED)
        lifetime_ms = answer.session_lifetime_ms
        return bytes(answer.auth_bytes)

    if account.username is not None:  # a reload may have taken it away
        await _choose_mechanism(broker, account, _HANDSHAKE_FOR_AUTHENTICATE)
        await _exchange_tokens(broker, account, send)
    return max(_MIN_RENEWAL_SECONDS, _RENEW_AFTER * lifetime_ms / 1000 or math.inf)


async def _choose_mechanism(broker: Requester, account: Account, version: int) -> None:
    offer = await broker.ask("SaslHandshake", version, mechanism=account.mechanism)
    if offer.error_code:
        # On a port without SASL, an old broker lists the mechanisms of its other ports.
        has_sasl = offer.mechanisms and offer.error_code != codes.ILLEGAL_SASL_STATE
        offered = ", ".join(offer.mechanisms) if has_sasl else "no login"
        raise BrokerUnavailable(
            f"the broker offers {offered} on this port, not {account.mechanism}"
        )


async def _exchange_tokens(
    broker: Requester, account: Account, send: Callable[[bytes], Awaitable[bytes]]
) -> None:
    name, password = account.username or "", account.password or b""
    if account.mechanism == "PLAIN":
        await send(b"\0%b\0%b" % (name.encode(), password))
        return
    scram = ScramClient(account.mechanism, name, password)
    try:
        challenge = await send(scram.first())
        scram.check(await send(await broker.wait(lambda: scram.answer(challenge))))
    except ValueError as error:
        raise BrokerUnavailable(f"the broker's SCRAM answer is wrong: {error}") from None
