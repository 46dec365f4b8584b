"""How long the worst Kafka requests within the limits keep a worker from its other clients.

The filter is driven with plain bytes and timed by the thread's CPU clock, so a busy machine does
not count. Work meant for the codec's thread runs here under a timer signal, whose handler gets to
run at just the points where another thread could take the interpreter.
"""

import gc
import math
import signal
import time
from unittest import mock

import trio

from mqgate.transport.stream import READ_SIZE
from mqgate.wire.kafka.codec import MAX_REQUEST_ENTRIES
from tests.bench.measure import Row
from tests.brokers.kafka.harness import FilteredConnection, answer_to, kafka_harness
from tests.brokers.kafka.wire import frame, producing

NEARLY_ALL = (128 << 20) - 4096  # of `limits.frame_size`


class TimedConnection(FilteredConnection):
    def __init__(self):
        harness = kafka_harness()
        harness.record = lambda event, fields: None
        session = harness.session()
        session.now = time.thread_time
        super().__init__(harness, session)
        self.longest = self._last = 0

    def _lap(self, *_):
        last, self._last = self._last, time.thread_time()
        self.longest = max(self.longest, self._last - last)

    def _call(self, method, *arguments):
        self._last = time.thread_time()
        method(*arguments)
        self.filter.to_broker.clear()
        self.filter.to_client.clear()
        self._lap()

    async def _in_thread(self, function, *arguments, limiter):
        self._last = time.thread_time()
        signal.signal(signal.SIGPROF, self._lap)
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        try:
            return function(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._lap()

    def _answer(self, task):
        with mock.patch("trio.to_thread.run_sync", self._in_thread):
            results = [trio.run(task.work)]
        self._call(lambda: task.answer(results.pop()))

    def feed(self, side, data):
        filter, memory = self.filter, self.filter.session.memory
        for at in range(0, len(data), READ_SIZE):
            assert not filter.client_paused, "the relay would not read on"
            self._call(side, data[at : at + READ_SIZE])
            while memory.refused or filter.tasks or filter.wake_at < math.inf:
                if memory.refused:
                    trio.run(memory.wait)
                    self._call(filter.retry_reservations)
                    memory.end_retry()
                elif filter.tasks:
                    self._answer(filter.tasks.pop(0))
                else:
                    filter.wake_at = math.inf
                    self._call(filter.wake)


def cases():
    """Each is a name, a request, and the broker's answer if that is part of the load."""
    # With two topics it is gathered, which costs more than streaming.
    halves = producing("ok", "no", records=bytes(NEARLY_ALL // 2))
    yield "a Produce of 128 MiB", frame("Produce", 12, **halves)

    many = MAX_REQUEST_ENTRIES - 1
    topics = [{"name": "ok", "partition_data": [{"records": bytes(1300)}] * many}]
    yield "a Produce of 100,000 partitions", frame("Produce", 12, acks=1, topic_data=topics)

    names = [f"no{number:078}" for number in range(many)]
    yield "a request of 8 MB and 100,000 denied names", frame("DeleteGroups", 2, groups_names=names)

    request = frame("Metadata", 12, topics=None)
    partitions = [{"replica_nodes": [1, 2, 3], "isr_nodes": [1, 2, 3]}] * 20
    topics = [{"name": f"ok{number}", "partitions": partitions} for number in range(5000)]
    yield "the metadata of 100,000 partitions", request, answer_to(request, topics=topics)


def rows():
    for name, *frames in cases():
        connection = TimedConnection()
        sides = connection.filter.from_client, connection.filter.from_broker
        gc.freeze()  # as the server does, so that the collector walks only what this case makes
        gc.collect()
        for side, data in zip(sides, frames, strict=False):
            connection.feed(side, data)
        gc.unfreeze()
        held = [connection.longest * 1e3]
        yield Row(f"Kafka, longest turn for {name}", "ms", held, "bound", [100], at_most=1)
