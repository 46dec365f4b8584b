"""A destination is a topic, and the consumer group of the same name."""

import collections
import itertools
import socket
import uuid

from h2.settings import SettingCodes

from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.connection import Peer, framed
from tests.brokers.rocketmq.grpc.official import OK, UNAUTHORIZED, api
from tests.support.drivers.base import Driver, Refusal, arrived
from tests.support.launchers.rocketmq import BROKER_PORT
from tests.support.processes import HOST

PULL, HEARTBEAT, UNREGISTER, SEND = 11, 34, 35, 310
NOTHING_NEW = (19, 20)
MESSAGE_NOT_FOUND = 40401
WINDOW = 1 << 20
FIRST_SEND_OPAQUE = 1 << 30  # past those that the raw client gives to other requests


class _RocketMq(Driver):
    @classmethod
    def direct(cls, brokers):
        return Remoting(BROKER_PORT, brokers.rocketmq.host)

    @classmethod
    def create(cls, brokers, *destinations):
        for destination in destinations:
            brokers.rocketmq.create_topic(destination)
            brokers.rocketmq.create_group(destination)


class Remoting(_RocketMq):
    name = protocol = "rocketmq"

    def __init__(self, port, host=HOST):
        super().__init__(raw.Client(port, None, host=host))
        self._name = uuid.uuid4().hex
        self._pulls, self._sends = collections.deque(), collections.deque()
        self._opaques = itertools.count(FIRST_SEND_OPAQUE)

    def _reply(self, opaque, also=()):
        reply = self.client.reply(opaque)
        self.client.pushed.clear()
        if reply.code == raw.DENIED:
            raise Refusal(reply.remark)
        if reply.code not in (0, *also):
            raise ConnectionError(reply.code, reply.remark)
        return reply

    def beat(self):
        subscription = (self.destination, self.destination) if self.destination else ()
        body = raw.heartbeat(self._name, *subscription, producers=["producers"])
        self._reply(self.client.start(HEARTBEAT, body=body))

    def log_in(self, user, password):
        self.client.user, self.client.secret = user, password
        self.beat()

    def message(self, destination, body):
        login = self.client.user, self.client.secret
        self._sends.append(opaque := next(self._opaques))
        return raw.frame(SEND, raw.send_fields(destination), body, *login, opaque=opaque)

    def await_acknowledgement(self):
        self._reply(self._sends.popleft())

    def subscribe(self, destination, offset=0):
        super().subscribe(destination, offset)
        self.beat()

    def ask(self, ahead=0):
        fields = raw.pull_fields(self.destination, self.destination, self.offset + ahead, wait=2)
        self._pulls.append(self.client.start(PULL, fields))

    def take(self):
        bodies = raw.bodies_in(self._reply(self._pulls.popleft(), NOTHING_NEW).body)
        self.offset += len(bodies)
        return bodies

    def say_goodbye(self):
        fields = {"clientID": self._name, "producerGroup": "producers"}
        self._reply(self.client.start(UNREGISTER, fields))


class Grpc(_RocketMq):
    """On h2, since grpcio can neither stop reading nor stop in mid-frame."""

    name = protocol = "rocketmq-grpc"

    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peer = Peer(True)
        # As gRPC's own clients do, since HTTP/2's 64 KB make large messages slow.
        self._peer.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: WINDOW})
        self._peer.h2.increment_flow_control_window(WINDOW)
        self._polls, self._sends = collections.deque(), collections.deque()

    def __exit__(self, *_):
        self.socket.close()

    def _start(self, rpc, request, end=True):
        # The broker fails a poll that has no deadline.
        deadline = {"grpc-timeout": "60S"} if end else {}
        return self._peer.call(rpc, request, self._metadata | deadline, end)

    def _await(self, stream, until_end=True):
        seen = self._peer.streams[stream]
        while not (seen.ended or seen.reset is not None or (not until_end and seen.statuses)):
            self.socket.sendall(self._peer.output())
            self._peer.receive(arrived(self.socket.recv(1 << 16)))
        del self._peer.streams[stream]
        if UNAUTHORIZED in seen.statuses or seen.headers.get("grpc-status") == "16":
            raise Refusal(seen.headers)
        if not seen.statuses or not {OK, MESSAGE_NOT_FOUND}.issuperset(seen.statuses):
            raise ConnectionError(seen.statuses, seen.headers, seen.reset)
        return seen

    def log_in(self, user, password):
        self._metadata = official.login(user, password, uuid.uuid4().hex)
        self._await(self._start("Telemetry", official.publishing(), False), until_end=False)

    def message(self, destination, body):
        self._sends.append(self._start("SendMessage", official.send(destination, body)))
        return self._peer.output()

    def await_acknowledgement(self):
        self._await(self._sends.popleft())

    def send_with_pause(self, destination, body, pause):
        data = framed(official.send(destination, body))
        stream = self._start("SendMessage", None, end=False)
        self._peer.write(stream, data[: (cut := len(data) * 3 // 4)])
        self.socket.sendall(self._peer.output())
        while stream in self._peer._unsent:  # it is waiting for window updates
            self._peer.receive(arrived(self.socket.recv(1 << 16)))
            self.socket.sendall(self._peer.output())
        pause()
        if self._peer.streams[stream].reset is None:
            self._peer.write(stream, data[cut:], then=True)
        self._await(stream)

    def subscribe(self, destination, offset=0):
        self.destination = destination
        settings = official.subscribing(destination, destination)
        self._await(self._start("Telemetry", settings, False), until_end=False)

    def ask(self, ahead=0):
        self._polls.append(
            self._start("ReceiveMessage", official.receive(self.destination, self.destination))
        )
        self.socket.sendall(self._peer.output())

    def take(self):
        replies = self._await(self._polls.popleft()).messages(api.ReceiveMessageResponse)
        messages = [reply.message for reply in replies if reply.HasField("message")]
        if handles := [message.system_properties.receipt_handle for message in messages]:
            self._await(
                self._start(
                    "AckMessage", official.ack(self.destination, self.destination, *handles)
                )
            )
        return [message.body for message in messages]

    def beat(self):
        if self.destination:
            request = api.HeartbeatRequest(
                group={"name": self.destination}, client_type="SIMPLE_CONSUMER"
            )
        else:
            request = api.HeartbeatRequest(client_type="PRODUCER")
        self._await(self._start("Heartbeat", request))

    def say_goodbye(self):
        leaving = api.NotifyClientTerminationRequest(
            group=self.destination and {"name": self.destination}
        )
        self._await(self._start("NotifyClientTermination", leaving))
