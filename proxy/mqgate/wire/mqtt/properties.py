"""The properties of MQTT 5."""

from collections.abc import Callable, Collection
from enum import IntEnum
from typing import Any, NamedTuple

from mqgate.wire.mqtt.codes import Reason
from mqgate.wire.mqtt.fields import PacketError, Reader, binary, string, varint

MAX_PROPERTIES = 4096  # in one packet


class Property(IntEnum):
    PAYLOAD_FORMAT = 0x01
    MESSAGE_EXPIRY = 0x02
    CONTENT_TYPE = 0x03
    RESPONSE_TOPIC = 0x08
    CORRELATION_DATA = 0x09
    SUBSCRIPTION_ID = 0x0B
    SESSION_EXPIRY = 0x11
    ASSIGNED_CLIENT_ID = 0x12
    SERVER_KEEP_ALIVE = 0x13
    AUTHENTICATION_METHOD = 0x15
    AUTHENTICATION_DATA = 0x16
    REQUEST_PROBLEM_INFORMATION = 0x17
    WILL_DELAY = 0x18
    REQUEST_RESPONSE_INFORMATION = 0x19
    RESPONSE_INFORMATION = 0x1A
    SERVER_REFERENCE = 0x1C
    REASON_STRING = 0x1F
    RECEIVE_MAXIMUM = 0x21
    TOPIC_ALIAS_MAXIMUM = 0x22
    TOPIC_ALIAS = 0x23
    MAXIMUM_QOS = 0x24
    RETAIN_AVAILABLE = 0x25
    USER = 0x26
    MAXIMUM_PACKET_SIZE = 0x27
    WILDCARDS_AVAILABLE = 0x28
    SUBSCRIPTION_IDS_AVAILABLE = 0x29
    SHARED_SUBSCRIPTIONS_AVAILABLE = 0x2A


# `USER`, the one property that may be repeated, has a list of pairs.
Properties = dict[Property, Any]


class _Field(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Any], bytes]


def _read_flag(reader: Reader) -> int:
    if (value := reader.byte()) > 1:
        raise PacketError("an MQTT property is neither 0 nor 1", Reason.PROTOCOL_ERROR)
    return value


_FLAG = _Field(_read_flag, lambda value: value.to_bytes(1))
_SHORT = _Field(Reader.short, lambda value: value.to_bytes(2))
_LONG = _Field(Reader.long, lambda value: value.to_bytes(4))
_STRING = _Field(Reader.string, string)
_BINARY = _Field(Reader.binary, binary)
_FIELDS = {
    Property.PAYLOAD_FORMAT: _FLAG,
    Property.MESSAGE_EXPIRY: _LONG,
    Property.CONTENT_TYPE: _STRING,
    Property.RESPONSE_TOPIC: _STRING,
    Property.CORRELATION_DATA: _BINARY,
    Property.SUBSCRIPTION_ID: _Field(Reader.varint, varint),
    Property.SESSION_EXPIRY: _LONG,
    Property.ASSIGNED_CLIENT_ID: _STRING,
    Property.SERVER_KEEP_ALIVE: _SHORT,
    Property.AUTHENTICATION_METHOD: _STRING,
    Property.AUTHENTICATION_DATA: _BINARY,
    Property.REQUEST_PROBLEM_INFORMATION: _FLAG,
    Property.WILL_DELAY: _LONG,
    Property.REQUEST_RESPONSE_INFORMATION: _FLAG,
    Property.RESPONSE_INFORMATION: _STRING,
    Property.SERVER_REFERENCE: _STRING,
    Property.REASON_STRING: _STRING,
    Property.RECEIVE_MAXIMUM: _SHORT,
    Property.TOPIC_ALIAS_MAXIMUM: _SHORT,
    Property.TOPIC_ALIAS: _SHORT,
    Property.MAXIMUM_QOS: _FLAG,
    Property.RETAIN_AVAILABLE: _FLAG,
    Property.USER: _Field(Reader.pair, lambda pair: string(pair[0]) + string(pair[1])),
    Property.MAXIMUM_PACKET_SIZE: _LONG,
    Property.WILDCARDS_AVAILABLE: _FLAG,
    Property.SUBSCRIPTION_IDS_AVAILABLE: _FLAG,
    Property.SHARED_SUBSCRIPTIONS_AVAILABLE: _FLAG,
}
_BY_NUMBER = {int(each): each for each in Property}
_NEVER_ZERO = (Property.SUBSCRIPTION_ID, Property.RECEIVE_MAXIMUM, Property.MAXIMUM_PACKET_SIZE)

# Which properties each packet may have.
_OF_MESSAGE = {
    Property.PAYLOAD_FORMAT,
    Property.MESSAGE_EXPIRY,
    Property.CONTENT_TYPE,
    Property.RESPONSE_TOPIC,
    Property.CORRELATION_DATA,
    Property.USER,
}
_OF_LOGIN = {Property.AUTHENTICATION_METHOD, Property.AUTHENTICATION_DATA, Property.USER}
_OF_HANDSHAKE = {
    *_OF_LOGIN,
    Property.SESSION_EXPIRY,
    Property.RECEIVE_MAXIMUM,
    Property.MAXIMUM_PACKET_SIZE,
    Property.TOPIC_ALIAS_MAXIMUM,
}
OF_WILL = {*_OF_MESSAGE, Property.WILL_DELAY}
OF_CLIENT_PUBLISH = {*_OF_MESSAGE, Property.TOPIC_ALIAS}
OF_ACK = {Property.REASON_STRING, Property.USER}
OF_SUBSCRIBE = {Property.SUBSCRIPTION_ID, Property.USER}
OF_UNSUBSCRIBE = {Property.USER}
OF_DISCONNECT = {*OF_ACK, Property.SESSION_EXPIRY, Property.SERVER_REFERENCE}
OF_AUTH = {*_OF_LOGIN, Property.REASON_STRING}
OF_CONNECT = {
    *_OF_HANDSHAKE,
    Property.REQUEST_PROBLEM_INFORMATION,
    Property.REQUEST_RESPONSE_INFORMATION,
}
OF_CONNACK = {
    *_OF_HANDSHAKE,
    Property.ASSIGNED_CLIENT_ID,
    Property.SERVER_KEEP_ALIVE,
    Property.RESPONSE_INFORMATION,
    Property.SERVER_REFERENCE,
    Property.REASON_STRING,
    Property.MAXIMUM_QOS,
    Property.RETAIN_AVAILABLE,
    Property.WILDCARDS_AVAILABLE,
    Property.SUBSCRIPTION_IDS_AVAILABLE,
    Property.SHARED_SUBSCRIPTIONS_AVAILABLE,
}


def read(reader: Reader, permitted: Collection[Property]) -> Properties:
    """The properties at the reader's place, with their length before them."""
    block, found = Reader(reader.take(reader.varint())), Properties()
    count = 0
    while block.has_more:
        key = _BY_NUMBER.get(number := block.byte())
        if key is None or key not in permitted:
            raise PacketError(f"the MQTT property {number:#04x} does not belong in its packet")
        if (count := count + 1) > MAX_PROPERTIES:
            cause = f"an MQTT packet has over {MAX_PROPERTIES} properties"
            raise PacketError(cause, Reason.PACKET_TOO_LARGE)
        value = _FIELDS[key].read(block)
        if key is Property.USER:
            found.setdefault(key, []).append(value)
        elif key in found or (not value and key in _NEVER_ZERO):
            cause = f"the MQTT property {number:#04x} is repeated, or zero"
            raise PacketError(cause, Reason.PROTOCOL_ERROR)
        else:
            found[key] = value
    return found


def write(properties: Properties) -> bytes:
    block = b"".join(
        key.to_bytes(1) + _FIELDS[key].write(each)
        for key, value in properties.items()
        for each in (value if key is Property.USER else (value,))
    )
    return varint(len(block)) + block


def without(properties: Properties, *keys: Property) -> Properties:
    return {key: value for key, value in properties.items() if key not in keys}
