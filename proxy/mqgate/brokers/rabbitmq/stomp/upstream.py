"""mqgate as a STOMP client of the broker. Call these under `asking_broker`."""

import contextlib
from collections.abc import AsyncIterator

from mqgate.addresses import Endpoint
from mqgate.brokers.rabbitmq import trials
from mqgate.brokers.rabbitmq.amqp.upstream import AccountRefused
from mqgate.brokers.rabbitmq.stomp import dialect
from mqgate.errors import BrokerUnavailable, WrongBroker
from mqgate.protocols.stomp.connect import read_frame
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.stomp.frames import NEWEST, Headers, split_head

_MAX_FRAME_BYTES = 1 << 20
_MAX_SERVER_LENGTH = 50
_OWN_TERMS = {b"accept-version": NEWEST}
TEMPORARY_QUEUE = {b"exclusive": b"true", b"auto-delete": b"true", b"x-queue-type": b"classic"}


class VhostDenied(BrokerUnavailable):
    """The vhost is missing or full, or the account has no permissions there.

    The broker may say so before it has looked at the password.
    """

    def __init__(self, vhost: str) -> None:
        super().__init__(f"the broker has no vhost {vhost!r} that it opens for the account")


async def log_in(
    stream: Stream, account: Account, vhost: str, terms: Headers | None = None
) -> Headers:
    """Returns the headers of the broker's CONNECTED."""
    headers = {**(terms or _OWN_TERMS), b"host": vhost.encode()}
    if account.username is not None:  # always with a passcode, or the broker adds its default one
        headers |= {b"login": account.username.encode(), b"passcode": account.password or b""}
    await stream.send_all(dialect.frame(b"CONNECT", headers))
    head, body = await read_frame(stream, _MAX_FRAME_BYTES)
    if not head.startswith(b"CONNECTED\n"):
        raise _refusal(head, body, account, vhost)
    _, answer = split_head(head)
    # With stomp.hide_server_info, only the form of the session's id tells.
    server = answer.get(b"server", b"")
    is_unnamed = not server and answer.get(b"session", b"").startswith(b"session-")
    if not is_unnamed and b"rabbitmq" not in server.lower():
        raise _not_rabbitmq(server.partition(b"/")[0][:_MAX_SERVER_LENGTH].decode(errors="replace"))
    if answer.get(b"version") != headers[b"accept-version"]:
        raise BrokerUnavailable("the broker chose another version of STOMP")
    return answer


def _refusal(head: bytes, body: bytes, account: Account, vhost: str) -> BrokerUnavailable:
    lines = head.split(b"\n")
    if b"message:Bad CONNECT" in lines:
        if body.startswith(b"Virtual host '"):
            return VhostDenied(vhost)
        return AccountRefused("the broker refused the service account")
    if b"message:Processing error" in lines:
        # It takes the name for a part of the format of its refusal.
        if "~" in (account.username or ""):
            return AccountRefused("the broker refused the service account")
    elif b"org.apache.activemq" in body or b"\nmessage:User name [" in head:
        return _not_rabbitmq("ActiveMQ")
    return BrokerUnavailable("the broker could not open a STOMP connection")


def _not_rabbitmq(name: str) -> WrongBroker:
    return WrongBroker(
        f"the broker is {name or 'not RabbitMQ'}, which reads destinations differently;"
        " this listener's broker_type is rabbitmq"
    )


@contextlib.asynccontextmanager
async def logged_in(
    context: ListenerContext, account: Account, vhost: str, address: Endpoint | None = None
) -> AsyncIterator[tuple[Stream, Headers]]:
    """A connection of mqgate's own, and the headers of its CONNECTED."""
    async with context.connect(address) as stream:
        yield stream, await log_in(stream, account, vhost)


async def attempt(stream: Stream, command: bytes, headers: Headers) -> str | None:
    """Returns the broker's refusal of this frame, after which the connection is of no use."""
    await stream.send_all(dialect.frame(command, {**headers, b"receipt": b"1"}))
    head, body = await read_frame(stream, _MAX_FRAME_BYTES)
    return None if head.startswith(b"RECEIPT") else body.decode(errors="replace")


async def read_to_nul(stream: Stream) -> bytes:
    """A frame, or a part of one whose body is binary."""
    return await stream.read_until(b"\0", _MAX_FRAME_BYTES)


async def log_out(stream: Stream) -> None:
    await attempt(stream, b"DISCONNECT", {})


async def publish_as_another(stream: Stream) -> str | None:
    """An empty message to no queue, whose user-id only an impersonator may use."""
    unused = trials.unused_name().encode()
    headers = {b"destination": b"/amq/queue/" + unused, b"user-id": unused}
    return await attempt(stream, b"SEND", headers)
