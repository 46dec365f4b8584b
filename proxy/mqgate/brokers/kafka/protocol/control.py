"""mqgate's own requests to a broker, and its login there as the service account."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.identity.scram import ScramClient
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.kafka.codec import Message, requests
from mqgate.wire.kafka.framing import INT32, SIZE_BYTES
from mqgate.wire.kafka.messages import Header

_MAX_RESPONSE_BYTES = 16 << 20
# Early enough that requests queued behind a long poll are still served under the old login.
_RENEW_AFTER = 0.6  # of the login's lifetime
_MIN_RENEWAL_SECONDS = 1.1  # a broker takes at most one renewal a second


class Requester(Protocol):
    """A `ControlConnection`, or the `Call` of a connection that is already being relayed."""

    async def ask(self, api: str, version: int, **fields: Any) -> Message: ...
    async def wait(self, work: Callable[[], Awaitable[Any]]) -> Any: ...


class ControlConnection:
    """One request at a time, over a stream that no relay is reading."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def ask(self, api: str, version: int, **fields: Any) -> Message:
        header, stream = Header(api, version), self._stream
        try:
            await stream.send_all(header.write_request(requests(api)(**fields)))
            start = await stream.read_exactly(SIZE_BYTES)
            (size,) = INT32.unpack(start)
            if not INT32.size <= size <= _MAX_RESPONSE_BYTES:
                raise ProtocolError("it does not speak Kafka, or it needs upstream.tls")
            return header.read_response(start + await stream.read_exactly(size))
        except (Disconnected, ProtocolError) as error:
            raise BrokerUnavailable(f"no answer to {api}: {error}") from None

    async def wait(self, work: Callable[[], Awaitable[Any]]) -> Any:
        return await work()


async def log_in(broker: Requester, account: Account) -> float:
    """Log in, or do so again. Returns the seconds after which to renew."""
    if account.username is None:
        return math.inf
    mechanism, password = account.mechanism, account.password or b""

    async def authenticate(token: bytes) -> Message:
        answer = await broker.ask("SaslAuthenticate", 1, auth_bytes=token)
        if answer.error_code:
            raise BrokerUnavailable("the broker refuses the service account's name or password")
        return answer

    offer = await broker.ask("SaslHandshake", 1, mechanism=mechanism)
    if offer.error_code:
        offered = ", ".join(offer.mechanisms) or "no login"
        raise BrokerUnavailable(f"the broker offers {offered} on this port, not {mechanism}")
    if mechanism == "PLAIN":
        last = await authenticate(b"\0%b\0%b" % (account.username.encode(), password))
    else:
        scram = ScramClient(mechanism, account.username, password)
        try:
            challenge = await authenticate(scram.first())
            last = await authenticate(await broker.wait(lambda: scram.answer(challenge.auth_bytes)))
            scram.check(last.auth_bytes)
        except ValueError as error:
            raise BrokerUnavailable(f"the broker's SCRAM answer is wrong: {error}") from None
    return max(
        _MIN_RENEWAL_SECONDS, _RENEW_AFTER * float(last.session_lifetime_ms) / 1000 or math.inf
    )
