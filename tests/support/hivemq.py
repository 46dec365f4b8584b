"""HiveMQ's Java MQTT client, any number of them in one JVM.

with hivemq() as jvm:
    client = jvm.connect(port, "alice", level=5)
    client.publish("a/b", "hello")
"""

import contextlib
import itertools
import subprocess
from pathlib import Path

from tests.support.java import JAVA, compiled, jars
from tests.support.processes import stop

JAR = "com.hivemq:hivemq-mqtt-client:1.4.2"
SOURCE = Path(__file__).with_name("clients") / "HiveMq.java"


class HiveMqError(Exception):
    """A refusal, such as `SUBACK NOT_AUTHORIZED`, or a Java exception's name and message."""


class HiveMqClient:
    def __init__(self, jvm, name):
        self._jvm, self._name = jvm, name
        self.session_present = None

    def call(self, *words):
        return self._jvm.call(self._name, *words)

    def publish(self, topic, payload, qos=1, retain=False):
        self.call("publish", topic, payload, qos, retain)

    def subscribe(self, topic_filter, qos=1):
        """The QoS that was granted."""
        return int(self.call("subscribe", topic_filter, qos))

    def receive(self):
        """The next message's topic and payload."""
        return tuple(self.call("receive").split("\t"))

    def closed(self):
        """Waits for the connection to end, and returns the cause."""
        return self.call("closed")

    def disconnect(self):
        self.call("disconnect")


class Jvm:
    def __init__(self, process):
        self._process = process
        self._names = itertools.count()

    def call(self, *words):
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError("the JVM has ended")
        if answer.startswith("!"):
            raise HiveMqError(answer[1:].strip())
        return answer.removesuffix("\n")

    def connect(self, port, user, password=None, *, level=4, client_id="", clean=True, will=""):
        """`level` 4 is MQTT 3.1.1. `will` is the topic of a will, whose payload is `gone`."""
        client = HiveMqClient(self, next(self._names))
        login = user, password or f"{user}-pw"
        present = client.call("connect", level, port, *login, client_id, clean, will)
        client.session_present = present == "true"
        return client


@contextlib.contextmanager
def hivemq():
    argv = [*JAVA, "-Dfile.encoding=UTF-8", "-cp", compiled(jars(JAR), SOURCE), "HiveMq"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, encoding="utf-8", **pipes) as process:
        try:
            yield Jvm(process)
        finally:
            stop(process)
