"""MQTT's numbers."""

from enum import IntEnum

# The protocol levels in a CONNECT.
V3_1, V3_1_1, V5 = 3, 4, 5


class Type(IntEnum):
    """The high four bits of a packet's first byte."""

    CONNECT = 1
    CONNACK = 2
    PUBLISH = 3
    PUBACK = 4
    PUBREC = 5
    PUBREL = 6
    PUBCOMP = 7
    SUBSCRIBE = 8
    SUBACK = 9
    UNSUBSCRIBE = 10
    UNSUBACK = 11
    PINGREQ = 12
    PINGRESP = 13
    DISCONNECT = 14
    AUTH = 15


class Reason(IntEnum):
    """The reason codes of MQTT 5 that mqgate sends or acts on."""

    SUCCESS = 0x00
    DISCONNECT_WITH_WILL = 0x04
    CONTINUE_AUTHENTICATION = 0x18
    REAUTHENTICATE = 0x19
    UNSPECIFIED_ERROR = 0x80  # also the one failure code of a SUBACK in 3.1.1
    MALFORMED_PACKET = 0x81
    PROTOCOL_ERROR = 0x82
    UNSUPPORTED_VERSION = 0x84
    BAD_CLIENT_ID = 0x85
    BAD_LOGIN = 0x86
    NOT_AUTHORIZED = 0x87
    SERVER_UNAVAILABLE = 0x88
    SERVER_BUSY = 0x89
    SERVER_SHUTTING_DOWN = 0x8B
    BAD_AUTHENTICATION_METHOD = 0x8C
    BAD_TOPIC_FILTER = 0x8F
    BAD_TOPIC_NAME = 0x90
    BAD_TOPIC_ALIAS = 0x94
    PACKET_TOO_LARGE = 0x95
    QUOTA_EXCEEDED = 0x97
    ADMINISTRATIVE_ACTION = 0x98
    USE_ANOTHER_SERVER = 0x9C
    SERVER_MOVED = 0x9D
    NO_SHARED_SUBSCRIPTIONS = 0x9E


# What each return code of a CONNACK before MQTT 5 means, in the order of their numbers.
RETURN_CODES = (
    Reason.SUCCESS,
    Reason.UNSUPPORTED_VERSION,
    Reason.BAD_CLIENT_ID,
    Reason.SERVER_UNAVAILABLE,
    Reason.BAD_LOGIN,
    Reason.NOT_AUTHORIZED,
)
REDIRECTS = (Reason.USE_ANOTHER_SERVER, Reason.SERVER_MOVED)
