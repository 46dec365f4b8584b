"""mqgate's own MQTT connections to RabbitMQ. Call these under `asking_broker`."""

import contextlib
import secrets

from mqgate.brokers.rabbitmq.mqtt.options import options_of
from mqgate.config import Listener
from mqgate.errors import BrokerUnavailable, Disconnected, WrongBroker
from mqgate.protocols.mqtt import upstream
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, Type
from mqgate.wire.mqtt.connect import Connect
from mqgate.wire.mqtt.packets import Subscribe, Subscription

_EXACTLY_ONCE = 2


def can_name_vhost(listener: Listener, account: Account) -> bool:
    """If not, the broker chooses it, and `options.vhost` must say which."""
    return account.username is not None and not options_of(listener).ignore_colons_in_username


def login_name(listener: Listener, account: Account, vhost: str) -> bytes | None:
    """With the vhost in it, so that no mapping or setting of the broker leads to another.

    Where the broker would not split this name, it finds no such user.
    """
    name = account.username
    if name is not None and can_name_vhost(listener, account):
        if ":" in name:
            cause = "RabbitMQ would take the account's name up to its colon for a vhost"
            raise BrokerUnavailable(cause)
        name = f"{vhost}:{name}"
    return None if name is None else name.encode()


def own_connect(listener: Listener, account: Account, vhost: str) -> Connect:
    return upstream.own_connect(login_name(listener, account, vhost), account.password)


def unused_topic() -> str:
    return f"mqgate-trial/{secrets.token_hex(16)}"


async def subscribe(stream: Stream, *topics: str) -> bool:
    """Whether the broker lets the account subscribe. Raises `WrongBroker`.

    MQTT does not tell a broker's name. But RabbitMQ grants QoS 1 where others grant QoS 2.
    """
    request = Subscribe(1, [Subscription(topic, _EXACTLY_ONCE) for topic in topics], {})
    await stream.send_all(request.encode(V3_1_1))
    with contextlib.suppress(Disconnected):  # RabbitMQ may close in place of a refusal
        codes = packets.read_suback(await upstream.expect(stream, Type.SUBACK), V3_1_1).codes
        if _EXACTLY_ONCE in codes:
            raise WrongBroker(
                "the broker grants QoS 2, so it is not RabbitMQ, and reads topics differently"
            )
        return set(codes) == {1}
    return False
