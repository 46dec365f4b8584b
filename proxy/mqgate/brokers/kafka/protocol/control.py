"""mqgate's own requests to a broker, and its login there as the service account."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

from mqgate.config import Listener
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.identity.scram import ScramClient
from mqgate.transport.stream import Stream
from mqgate.wire.kafka.codec import Message, requests
from mqgate.wire.kafka.framing import INT32
from mqgate.wire.kafka.messages import Header

_MAX_ANSWER_BYTES = 16 << 20
# Early enough that requests queued behind a long poll are still served under the old login.
_RENEW_AFTER = 0.6


class ControlConnection:
    """One request at a time, over a stream that no relay is reading."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def ask(self, api: str, version: int, **fields: Any) -> Message:
        header, stream = Header(api, version), self._stream
        try:
            await stream.send_all(header.write_request(requests(api)(**fields)))
            start = await stream.read_exactly(4)
            (size,) = INT32.unpack(start)
            if not 4 <= size <= _MAX_ANSWER_BYTES:
                raise ProtocolError("it does not speak Kafka, or it needs upstream.tls")
            return header.read_response(start + await stream.read_exactly(size))
        except (Disconnected, ProtocolError) as error:
            raise BrokerUnavailable(f"no answer to {api}: {error}") from None

    async def wait(self, work: Callable[[], Awaitable[Any]]) -> Any:
        return await work()


async def log_in(broker: Any, listener: Listener) -> float:
    """Log in, or do so again. Returns the seconds after which to renew.

    `broker` is a `ControlConnection`, or the `Call` of a connection that is already being relayed.
    """
    upstream = listener.upstream
    if upstream.username is None:
        return math.inf
    mechanism, password = upstream.mechanism, upstream.password or b""

    async def say(token: bytes) -> Message:
        answer = await broker.ask("SaslAuthenticate", 1, auth_bytes=token)
        if answer.error_code:
            raise BrokerUnavailable("the broker refuses the service account's name or password")
        return answer

    offer = await broker.ask("SaslHandshake", 1, mechanism=mechanism)
    if offer.error_code:
        offered = ", ".join(offer.mechanisms) or "no login"
        raise BrokerUnavailable(f"the broker offers {offered} on this port, not {mechanism}")
    if mechanism == "PLAIN":
        last = await say(b"\0%b\0%b" % (upstream.username.encode(), password))
    else:
        scram = ScramClient(mechanism, upstream.username, password)
        try:
            challenge = await say(scram.first())
            last = await say(await broker.wait(lambda: scram.answer(challenge.auth_bytes)))
            scram.check(last.auth_bytes)
        except ValueError as error:
            raise BrokerUnavailable(f"the broker's SCRAM answer is wrong: {error}") from None
    # A broker takes at most one renewal a second.
    return max(1.1, _RENEW_AFTER * float(last.session_lifetime_ms) / 1000 or math.inf)
