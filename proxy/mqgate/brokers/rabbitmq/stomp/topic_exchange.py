"""Finds the exchange that the broker uses for `/topic/` and for `/exchange/amq.topic`.

That is its `stomp.default_topic_exchange`. No destination avoids the setting, and only a delivery
or a refusal names it. So mqgate sends itself one message, which other bindings on `#` get too.
To do that only once in each run of the broker, it keeps the connection open.
"""

import re
from collections import defaultdict
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.rabbitmq import trials
from mqgate.brokers.rabbitmq.addresses import TOPIC_EXCHANGE, Form
from mqgate.brokers.rabbitmq.amqp.upstream import has_service_account
from mqgate.brokers.rabbitmq.stomp import dialect, upstream
from mqgate.config import Listener
from mqgate.errors import BrokerUnavailable, Disconnected
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import Account, asking_broker
from mqgate.transport.stream import Stream
from mqgate.wire.stomp.frames import NEWEST, unescape

# Only ASCII, since RabbitMQ 4 garbles other characters there.
_IN_REFUSAL = re.compile(r" exchange '([ -~]+?)' in vhost '")


class _Found(NamedTuple):
    exchange: bytes
    stream: Stream  # while it is open, the broker has not been restarted with another setting


def makes_trial(listener: Listener) -> bool:
    """With only the clients' own logins, the broker itself checks the exchange that it uses."""
    has_account = has_service_account(listener) or not listener.relays_logins
    return has_account and listener.options.find_topic_exchange


class TopicExchanges:
    """For one listener, by the broker's address."""

    def __init__(self, context: ListenerContext) -> None:
        self._context = context
        self._found: dict[Endpoint | None, _Found] = {}
        self._turns = defaultdict[Endpoint | None, trio.Lock](trio.Lock)

    async def find(self, own: Account, vhost: str, address: Endpoint | None) -> bytes:
        """`own` is the client's account. Raises `BrokerUnavailable`."""
        listener = self._context.listener
        accounts = [self._context.account] if has_service_account(listener) else []
        accounts += [] if listener.relays_logins else [own]
        cause = "the listener has no service account"
        async with self._turns[address]:
            if (found := self._found.get(address)) and _is_open(found.stream):
                return found.exchange
            for account in dict.fromkeys(accounts):
                try:
                    return await self._ask(account, vhost, address)
                except BrokerUnavailable as error:
                    cause = str(error)
        raise BrokerUnavailable(f"options.find_topic_exchange failed: {cause}")

    async def _ask(self, account: Account, vhost: str, address: Endpoint | None) -> bytes:
        with asking_broker():
            stream = await self._context.dial(address)
            try:
                await upstream.log_in(stream, account, vhost)
                exchange = await _trial(stream)
            except BaseException:
                stream.close()
                raise
        self._found[address] = _Found(exchange, stream)
        return exchange

    def close(self) -> None:
        while self._found:
            self._found.popitem()[1].stream.close()


async def _trial(stream: Stream) -> bytes:
    key = trials.unused_name().encode()
    topic = {b"destination": Form.TOPIC.value + key}
    refusal = await upstream.attempt(stream, b"SUBSCRIBE", topic | upstream.TEMPORARY_QUEUE)
    if refusal is None:
        # It expires at once, so no queue keeps it.
        await stream.send_all(dialect.frame(b"SEND", topic | {b"expiration": b"0"}))
        # A fanout exchange delivers others' messages too.
        own = re.compile(rb"\ndestination:/(?:topic|exchange/([^/\n]+))/%b\n" % key)
        while not (data := await upstream.read_to_nul(stream)).lstrip().startswith(b"ERROR\n"):
            if found := own.search(data):
                await stream.send_all(dialect.frame(b"UNSUBSCRIBE", topic))
                return unquote_to_bytes(unescape(found[1] or TOPIC_EXCHANGE, NEWEST))
        refusal = data.partition(b"\n\n")[2].rstrip(b"\0").decode(errors="replace")
    if named := _IN_REFUSAL.search(refusal):
        stream.close()
        return named[1].encode()
    raise BrokerUnavailable(refusal)


def _is_open(stream: Stream) -> bool:
    try:
        while stream.receive_now():
            pass
    except Disconnected:
        stream.close()
        return False
    return True
