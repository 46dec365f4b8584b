"""mqgate as a STOMP client of the broker: logins, and the advisories."""

import re
from collections.abc import Callable

import trio

from mqgate.brokers.activemq.catalog import Catalog
from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.brokers.activemq.faults import AccountRefused, NoAdvisories, not_classic
from mqgate.brokers.activemq.openwire.upstream import ControlConnection
from mqgate.brokers.activemq.stomp import dialect
from mqgate.errors import BrokerUnavailable, Disconnected, WrongBroker
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import ANSWER_SECONDS, Account, asking_broker
from mqgate.transport.stream import Stream
from mqgate.wire.stomp.frames import (
    NEWEST,
    OLDEST,
    Head,
    Headers,
)

_MAX_FRAME_BYTES = 1 << 20
_MAX_SERVER_LENGTH = 50
_ADD_OPERATION = "0"
# An ERROR does not name the class of a SecurityException. Its message starts with the user.
_SECURITY_MESSAGE = re.compile(rb"^message:(User .*)", re.MULTILINE)
_IS_RABBITMQ = "the broker is RabbitMQ, so this listener needs `broker_type: rabbitmq`"
_KINDS = {"ActiveMQQueue": Kind.QUEUE, "ActiveMQTopic": Kind.TOPIC}


def credentials(account: Account) -> Headers:
    """The headers of a CONNECT that hold the login."""
    if account.username is None:
        return {}
    return {b"login": account.username.encode(), b"passcode": account.password or b""}


async def connect(stream: Stream, headers: Headers) -> Head:
    """Send CONNECT, which the broker reads as 1.0. Its answer is CONNECTED or a bare ERROR."""
    await stream.send_all(dialect.frame(b"CONNECT", headers, OLDEST))
    answer = await stream.read_until(b"\0", _MAX_FRAME_BYTES)
    # An ERROR's message can span lines, so its headers are not parsed.
    command, _, rest = answer.lstrip(b"\r\n").partition(b"\n")
    if command == b"CONNECTED":
        head = dialect.read_head(command + b"\n" + rest.partition(b"\n\n")[0], OLDEST)
        # Every build of Classic says `ActiveMQ/VERSION`.
        server = head.headers.get(b"server", b"ActiveMQ").partition(b"/")[0]
        is_unnamed = b"server" not in head.headers and b"\nsession:session-" in answer
        if server == b"RabbitMQ" or is_unnamed:
            raise WrongBroker(_IS_RABBITMQ)
        if server != b"ActiveMQ":
            raise not_classic(server[:_MAX_SERVER_LENGTH].decode(errors="replace"))
        return head
    if command == b"ERROR":
        if rest.startswith(b"message:Bad CONNECT\n"):
            raise WrongBroker(_IS_RABBITMQ)
        # This comes first, since it quotes the user's name, which could read as anything.
        if refusal := _SECURITY_MESSAGE.search(rest):
            raise AccountRefused(refusal[1])
        if b".jms.InvalidClientIDException" in rest:
            return Head(command, {})
    raise BrokerUnavailable("the broker refused the service account")


async def log_in(stream: Stream, account: Account, headers: Headers | None = None) -> Head:
    """For a CONNECT that has no client id. Returns the broker's CONNECTED."""
    answer = await connect(stream, (headers or {b"accept-version": NEWEST}) | credentials(account))
    if answer.command != b"CONNECTED":
        raise BrokerUnavailable("the broker refused a client id of its own making")
    return answer


async def log_out(stream: Stream) -> None:
    await stream.send_all(dialect.frame(b"DISCONNECT", {b"receipt": b"left"}, NEWEST))
    await stream.read_until(b"\0", _MAX_FRAME_BYTES)


async def is_same_broker(context: ListenerContext, other: ControlConnection) -> bool:
    """Only one broker has a temporary queue that was just made."""
    name = (await other.create_queue())["name"]
    send = {b"destination": b"/remote-temp-queue/" + name, b"receipt": b"sent"}
    async with context.connect() as stream:
        await log_in(stream, context.account)
        await stream.send_all(dialect.frame(b"SEND", send, NEWEST))
        answer = await stream.read_until(b"\0", _MAX_FRAME_BYTES)
        await stream.send_all(dialect.frame(b"DISCONNECT", {}, NEWEST))
    return answer.lstrip().startswith(b"RECEIPT")


async def _subscribe(stream: Stream, *topics: bytes) -> None:
    headers = {
        b"id": topics[0],
        b"destination": b",".join(b"/topic/ActiveMQ.Advisory." + topic for topic in topics),
        b"transformation": b"jms-advisory-xml",
        # With these, what the broker replays comes ahead of its next receipt.
        b"activemq.dispatchAsync": b"false",
        b"activemq.prefetchSize": b"32766",
    }
    await stream.send_all(dialect.frame(b"SUBSCRIBE", headers, NEWEST))


async def _read_advisory(stream: Stream, catalog: Catalog) -> bool:
    """Read one frame into the catalog. Returns False if it is a receipt instead."""
    # Imported here, because beside an OpenWire listener it is never needed.
    from defusedxml import ElementTree

    frame = (await stream.read_until(b"\0", _MAX_FRAME_BYTES)).lstrip()
    if frame.startswith(b"RECEIPT"):
        return False
    if not frame.startswith(b"MESSAGE"):
        raise NoAdvisories("the broker refused a subscription to its advisories")
    try:
        info = ElementTree.fromstring(frame.partition(b"\n\n")[2][:-1])
    except (ElementTree.ParseError, ValueError):
        return True  # a name that XML cannot hold stays unknown
    named = info.find("destination")
    if named is not None and (kind := _KINDS.get(named.get("class", ""))):
        part = Destination(kind, named.findtext(".//string", ""))
        catalog.note(part, exists=info.findtext("operationType") == _ADD_OPERATION)
    return True


async def watch(context: ListenerContext, catalog: Catalog, caught_up: Callable[[], None]) -> None:
    with asking_broker():
        stream = await context.dial()
    with stream:
        with asking_broker():
            await log_in(stream, context.account)
        # This topic always has something to replay, so silence means that none will come.
        await _subscribe(stream, b"Connection")
        try:
            with trio.fail_after(ANSWER_SECONDS):
                await _read_advisory(stream, catalog)
        except trio.TooSlowError:
            raise NoAdvisories("the broker sends no advisories") from None
        except Disconnected:
            raise NoAdvisories(
                "the broker needs XStream to send advisories over STOMP;"
                " add an openwire listener of the same broker, even one that nobody uses"
            ) from None
        # A receipt for this SUBSCRIBE would have the broker create the composite destination.
        # So the receipt is asked of the UNSUBSCRIBE that follows it.
        await _subscribe(stream, b"Queue", b"Topic")
        done = {b"id": b"Connection", b"receipt": b"replayed"}
        await stream.send_all(dialect.frame(b"UNSUBSCRIBE", done, NEWEST))
        while True:
            with asking_broker():
                if not await _read_advisory(stream, catalog):
                    break
        caught_up()
        while True:
            await _read_advisory(stream, catalog)
