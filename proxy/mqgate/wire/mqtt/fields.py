"""The types of MQTT's fields. Whatever is malformed raises `PacketError`."""

from mqgate.errors import ProtocolError
from mqgate.wire.mqtt.codes import Reason

MAX_VARINT = 2**28 - 1
MAX_VARINT_BYTES = 4
MAX_STRING_BYTES = 0xFFFF


class PacketError(ProtocolError):
    """`reason` is what an MQTT 5 peer is told."""

    def __init__(self, cause: str, reason: Reason = Reason.MALFORMED_PACKET) -> None:
        super().__init__(cause)
        self.reason = reason


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(data: bytes, at: int) -> tuple[int, int] | None:
    """The value and where it ends, or None if `data` ends first."""
    value = 0
    for index, byte in enumerate(data[at : at + MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            if index and not byte:
                raise PacketError("an MQTT length is not in its shortest form")
            return value, at + index + 1
    if len(data) - at >= MAX_VARINT_BYTES:
        raise PacketError(f"an MQTT length takes over {MAX_VARINT_BYTES} bytes")
    return None


def binary(value: bytes) -> bytes:
    if len(value) > MAX_STRING_BYTES:
        raise PacketError(f"an MQTT string is over {MAX_STRING_BYTES} bytes")
    return len(value).to_bytes(2) + value


def string(value: str) -> bytes:
    return binary(value.encode())


def as_text(value: bytes) -> str:
    try:
        text = value.decode()
    except UnicodeError:
        raise PacketError("an MQTT string is not UTF-8") from None
    if "\0" in text:
        raise PacketError("an MQTT string holds a NUL")
    return text


class Reader:
    """Reads the fields of one packet's body in turn."""

    __slots__ = ("at", "data")

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at

    @property
    def has_more(self) -> bool:
        return self.at < len(self.data)

    def take(self, count: int) -> bytes:
        start, self.at = self.at, self.at + count
        if self.at > len(self.data):
            raise PacketError("an MQTT packet ends inside a field")
        return self.data[start : self.at]

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.at)

    def byte(self) -> int:
        return self.take(1)[0]

    def short(self) -> int:
        return int.from_bytes(self.take(2))

    def long(self) -> int:
        return int.from_bytes(self.take(4))

    def varint(self) -> int:
        found = read_varint(self.data, self.at)
        if found is None:
            raise PacketError("an MQTT packet ends inside a length")
        value, self.at = found
        return value

    def binary(self) -> bytes:
        return self.take(self.short())

    def string(self) -> str:
        return as_text(self.binary())

    def pair(self) -> tuple[str, str]:
        return self.string(), self.string()

    def packet_id(self) -> int:
        if not (packet_id := self.short()):
            raise PacketError("an MQTT packet id is zero")
        return packet_id

    def finish(self) -> None:
        if self.has_more:
            raise PacketError("an MQTT packet has bytes after its last field")
