"""Stand-ins for the brokers. Each lets mqgate in, says yes to what waits for an answer, and does
little else, so it takes a flood faster than a real broker would."""

import contextlib
import itertools
import re
import socket
import socketserver
import struct

from mqgate.brokers.kafka import apis
from mqgate.brokers.kafka.codec import responses
from mqgate.brokers.kafka.messages import Header
from mqgate.wire.openwire import frames as openwire
from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import NEWEST, Type
from tests.brokers.rabbitmq.frames import Basic, Channel, Confirm, Connection, Exchange, method
from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.grpc.connection import framed
from tests.brokers.rocketmq.grpc.official import OK, api
from tests.support import http2
from tests.support.processes import HOST


class Visit:
    """One connection. `received` is all that came on it, if the server keeps that."""

    def __init__(self, sock, keep):
        self.received = bytearray() if keep else None
        self.ended = False
        self.socket = sock
        self._stream = sock.makefile("rb")

    def read(self, size):
        return self._note(self._stream.read(size), size)

    def read_some(self):
        return self._note(self._stream.read1(1 << 18), 1)

    def read_sized(self):
        """A frame with the four bytes that give its length."""
        prefix = self.read(4)
        return prefix + self.read(int.from_bytes(prefix))

    def _note(self, data, least):
        if self.received is not None:
            self.received += data
        if len(data) < least:
            raise EOFError
        return data


def _amqp(visit):
    def named(kind):
        return kind.index.to_bytes(4)

    refusal = "ACCESS_REFUSED - operation not permitted on the default exchange"
    answers = {
        named(Connection.StartOk): Connection.Tune(2047, 131072, 0),
        named(Connection.Open): Connection.OpenOk(),
        named(Connection.Close): Connection.CloseOk(),
        named(Channel.Open): Channel.OpenOk(),
        named(Channel.Close): Channel.CloseOk(),
        named(Confirm.Select): Confirm.SelectOk(),
        named(Exchange.Declare): Channel.Close(403, refusal, 40, 10),  # how mqgate denies
    }
    confirming, tags = False, itertools.count(1)
    visit.read(8)
    yield method(Connection.Start(server_properties={}, mechanisms="ANONYMOUS"), 0)
    while True:
        kind, channel, size = struct.unpack(">BHI", visit.read(7))
        name = visit.read(size + 1)[:4]
        if kind == 1 and name in answers:
            confirming |= name == named(Confirm.Select)
            yield method(answers[name], channel)
        elif kind == 3 and confirming:
            yield method(Basic.Ack(next(tags)), channel)


def _kafka(visit):
    offered = [
        {"api_key": key, "min_version": 0, "max_version": each.highest}
        for key, each in apis.APIS.items()
    ]
    host, port = visit.socket.getsockname()
    contents = {
        "ApiVersions": {"api_keys": offered},
        "Metadata": {"brokers": [{"node_id": 1, "host": host, "port": port}]},
        "Produce": {"responses": [{"name": "ok-1", "partition_responses": [{"index": 0}]}]},
    }
    while True:
        frame = visit.read_sized()
        name = apis.APIS[int.from_bytes(frame[4:6])].name
        yield Header.of(name, frame).write_response(responses(name)(**contents.get(name, {})))


def _openwire(visit):
    yield openwire.offer(NEWEST, 0)
    visit.read_sized()
    while True:
        kind, command, wants_answer = struct.unpack_from(">4xBi?", visit.read_sized())
        if kind == Type.BROKER_INFO:  # how mqgate asks for the durable subscriptions
            yield encode({"type": Type.SUBSCRIPTION_LIST})
        if wants_answer:
            yield encode({"type": Type.RESPONSE, "answers": command})


def _stomp(visit):
    rest = b""
    while True:
        *frames, last = visit.read_some().split(b"\0")
        for frame in frames:
            head, rest = (rest + frame).partition(b"\n\n")[0], b""
            if head.startswith((b"CONNECT", b"STOMP")):
                yield b"CONNECTED\nversion:1.2\nsession:1\n\n\0"
            elif receipt := re.search(rb"\nreceipt:(.*)", head):
                yield b"RECEIPT\nreceipt-id:%b\n\n\0" % receipt[1]
        rest = (rest + last)[: 1 << 16]  # only a frame's head is of use


def _remoting(visit):
    while True:
        [request] = raw.frames(visit.read_sized())
        # A broker does not know the request for a list of brokers.
        code = 3 if request.code == 106 else 0
        if not request.flag & raw.ONEWAY:
            yield raw.frame(code, user=None, opaque=request.opaque, flag=raw.RESPONSE)


def _grpc(visit):
    start = http2.block([(":status", "200"), ("content-type", "application/grpc")])
    success = framed(api.HeartbeatResponse(status={"code": OK}))
    trailers = http2.block([("grpc-status", "0")])
    unanswered = set()
    visit.read(len(http2.PREFACE))
    yield http2.WIDE_OPEN
    while True:
        size, kind, flags, stream = http2.read_head(visit.read(9))
        payload = visit.read(size)
        if kind == http2.HEADERS:
            unanswered.add(stream)
        elif kind in (http2.SETTINGS, http2.PING) and not flags:
            yield http2.frame(kind, 0, payload if kind == http2.PING else b"", http2.ACK)
        elif kind == http2.DATA:
            answer = http2.frame(http2.WINDOW_UPDATE, 0, size.to_bytes(4)) if size else b""
            if stream in unanswered:
                unanswered.remove(stream)
                answer += http2.headers(stream, start) + http2.frame(http2.DATA, stream, success)
            ending = http2.headers(stream, trailers, end=True) if flags & http2.END_STREAM else b""
            yield answer + ending


_TALKS = {
    "amqp": _amqp,
    "kafka": _kafka,
    "openwire": _openwire,
    "stomp": _stomp,
    "rocketmq": _remoting,
    "rocketmq-grpc": _grpc,
}


class StandIn(socketserver.TCPServer):
    """Mix in threads or forks. With `keep`, `visits` holds what each connection brought."""

    request_queue_size = 1024

    def __init__(self, protocol, keep=False):
        super().__init__((HOST, 0), None)
        address = f"{HOST}:{self.server_address[1]}"
        self.listener = {"protocol": protocol, "upstream": {"address": address}}
        self.visits = []
        self._talk, self._keep = _TALKS[protocol], keep

    def finish_request(self, sock, _):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.visits.append(visit := Visit(sock, self._keep))
        with contextlib.suppress(EOFError, OSError):
            for answer in self._talk(visit):
                sock.sendall(answer)
        visit.ended = True


class ThreadedStandIn(socketserver.ThreadingMixIn, StandIn):
    daemon_threads = True
