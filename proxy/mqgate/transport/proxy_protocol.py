"""The PROXY protocol, versions 1 and 2, by which a load balancer names the real client."""

import socket
import struct

import trio

from mqgate.addresses import Endpoint, parse_ip
from mqgate.errors import Disconnected, ProtocolError

_V1_START = b"PROXY "
_V1_MAX = 107
_V2_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
_V2_FIXED = 16
_V2_MAX_REST = 4096
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
_V2_UNSPECIFIED = 0x00  # a transport; like version 1's UNKNOWN
_V2_TCP = {0x11: (socket.AF_INET, "!4s4sHH"), 0x21: (socket.AF_INET6, "!16s16sHH")}


def header_size(start: bytes) -> int | None:
    """The length of the header that begins with `start`, or None if that does not tell yet."""
    if _V2_SIGNATURE.startswith(start[: len(_V2_SIGNATURE)]):
        if len(start) < _V2_FIXED:
            return None
        rest = int.from_bytes(start[_V2_FIXED - 2 : _V2_FIXED])
        if rest > _V2_MAX_REST:
            raise ProtocolError(f"the PROXY header is over {_V2_MAX_REST} bytes")
        return _V2_FIXED + rest
    if not _V1_START.startswith(start[: len(_V1_START)]):
        raise ProtocolError("this peer is under proxy_protocol, but sent no PROXY header")
    if (end := start.find(b"\r\n", 0, _V1_MAX)) >= 0:
        return end + 2
    if len(start) >= _V1_MAX:
        raise ProtocolError(f"the PROXY header is over {_V1_MAX} bytes")
    return None


def parse_header(header: bytes) -> tuple[Endpoint, Endpoint] | None:
    """The client's address and the one that it dialled. None for the balancer's own connection."""
    try:
        return _parse_v1(header) if header.startswith(_V1_START) else _parse_v2(header)
    except (ValueError, KeyError, struct.error):
        raise ProtocolError("malformed PROXY header") from None


def _parse_v1(header: bytes) -> tuple[Endpoint, Endpoint] | None:
    _, family, *fields = header[:-2].decode("ascii").split(" ")
    if family == "UNKNOWN":
        return None
    source, target, source_port, target_port = fields
    for host in (source, target):
        if (":" in host) != {"TCP4": False, "TCP6": True}[family]:
            raise ValueError
    return _endpoint(source, source_port), _endpoint(target, target_port)


def _parse_v2(header: bytes) -> tuple[Endpoint, Endpoint] | None:
    command, transport = header[len(_V2_SIGNATURE) : _V2_FIXED - 2]
    if command == _V2_LOCAL or (command, transport) == (_V2_PROXY, _V2_UNSPECIFIED):
        return None
    if command != _V2_PROXY:
        raise ValueError
    family, layout = _V2_TCP[transport]
    source, target, source_port, target_port = struct.unpack_from(layout, header, _V2_FIXED)
    return (
        _endpoint(socket.inet_ntop(family, source), str(source_port)),
        _endpoint(socket.inet_ntop(family, target), str(target_port)),
    )


def _endpoint(host: str, port: str) -> Endpoint:
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError
    return Endpoint(str(parse_ip(host)), int(port))


async def read_header(sock: socket.socket) -> tuple[Endpoint, Endpoint] | None:
    """Takes the header off the socket and not a byte more, since the socket is passed on."""
    header = b""
    while (size := header_size(header)) is None or len(header) < size:
        await trio.lowlevel.wait_readable(sock)
        try:
            waiting = sock.recv(_V2_FIXED + _V2_MAX_REST, socket.MSG_PEEK)
            if not waiting:
                raise Disconnected
            size = header_size(header + waiting)
            header += sock.recv(len(waiting) if size is None else size - len(header))
        except BlockingIOError:
            continue
        except OSError:
            raise Disconnected from None
    return parse_header(header)
