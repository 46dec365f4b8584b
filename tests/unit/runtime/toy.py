"""A made-up protocol that uses every part of the filter runtime.

A frame is one byte for its kind, four for its length, and the body. `LINE` alone has no length,
and ends with a newline. The body of a frame says nothing.
"""

import trio

from mqgate.runtime.filter import Filter

STREAM, DROP, GATHER, EDIT, LINE, ECHO, SLOW, ASK, BUG = b"SDGULEJAB"
HEADER = 5
MAX_LINE = 2**30


def frame(kind, body=b""):
    return bytes([kind]) + (body + b"\n" if kind == LINE else len(body).to_bytes(4) + body)


def header(kind, size):
    return bytes([kind]) + size.to_bytes(4)


class ToyFilter(Filter):
    def on_client(self, buffer):
        self._read(buffer, self.broker_buffer)

    def on_broker(self, buffer):
        self._read(buffer, self.client_buffer)

    def consuming(self):
        return []

    def recheck(self):
        yield None

    def _read(self, buffer, replies):
        while buffer.is_readable:
            self._read_frame(buffer, replies)
            if self.time_slice.is_over():
                return

    def _read_frame(self, buffer, replies):
        data, at = buffer.data, buffer.at
        kind = data[at]
        if kind == LINE:
            end = data.find(b"\n", at)
            return buffer.forward(end + 1 - at) if end >= 0 else buffer.need_until(b"\n", MAX_LINE)
        if not buffer.need(HEADER):
            return None
        size = HEADER + int.from_bytes(data[at + 1 : at + HEADER])
        if kind == STREAM:
            buffer.forward(size)
        elif kind == DROP:
            buffer.drop(size)
        elif kind == EDIT:
            buffer.begin_frame()
            buffer.drop(1)
            buffer.output.append(bytes([STREAM]))
            buffer.forward(size - 1)
            buffer.end_frame()
        elif kind == BUG:
            raise ZeroDivisionError("hunter2")
        elif not buffer.need(size):
            return None
        elif kind == GATHER:
            buffer.forward(size)
        elif kind == ECHO:
            replies.insert(buffer.take(size))
        elif kind == SLOW:
            self.start_job(self._forward_slowly(buffer, buffer.take(size)), [buffer])
        else:
            assert kind == ASK
            self.start_job(self._echo_after_a_task(replies, buffer.take(size)), [buffer])
        return None

    def _forward_slowly(self, buffer, whole):
        for _ in range(5):
            yield None
        buffer.insert(whole)

    async def _echo_after_a_task(self, replies, whole):
        await self.wait_for(trio.lowlevel.checkpoint)
        replies.insert(whole)
