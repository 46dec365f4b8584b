"""Checks each command of a logged-in client. It does no I/O: the relay feeds it bytes."""

import re

from mqgate.errors import ProtocolError
from mqgate.policy import Request
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.runtime.jobs import Steps
from mqgate.runtime.session import Session

MAX_LINE_BYTES = 2**20
MAX_SUBSCRIPTIONS = 100
OK = b"OK\n"
_CACHED_VERDICTS = 256
_COMMAND = re.compile(rb"(PUT) ([!-~]{1,255}) |(SUB|DEL) ([!-~]{1,255})\n")
_MAX_COMMAND_BYTES = len("PUT  ") + 255  # of a line, up to its text
_ACTIONS = {b"PUT": "write", b"SUB": "read", b"DEL": "delete"}


def queue_request(action: str, name: bytes) -> Request:
    """With the name as the broker reads it. The filter and `explain` both ask through this."""
    return Request(action, "queue", name.lower().decode())


def error_line(reason: str) -> bytes:
    return f"ERR {reason}\n".encode()


class LineFilter(Filter):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._allowed = session.verdict_cache(_CACHED_VERDICTS)  # emptied by each reload
        self._subscriptions: set[Request] = set()
        self._denied: Request | None = None  # its line is being dropped as it arrives
        self._unanswered = 0  # commands that the broker has been sent, and has not answered
        self._refusal = b""  # waits for those answers, so that all keep their order
        self._draining = False

    def on_client(self, buffer: FrameBuffer) -> None:
        while buffer.is_readable and not self.time_slice.is_over():
            if self._denied:
                self._drop_line(buffer)
            else:
                self._judge(buffer)

    def _judge(self, buffer: FrameBuffer) -> None:
        """An unfinished line is judged by its start, and if that is allowed, again when whole."""
        command = _COMMAND.match(buffer.data, buffer.at)
        if command is None:
            is_short = len(buffer.data) - buffer.at < _MAX_COMMAND_BYTES
            if not is_short or buffer.data.find(b"\n", buffer.at) >= 0:
                raise ProtocolError("unknown or malformed command")
            buffer.need_until(b"\n", _MAX_COMMAND_BYTES)
            return
        verb, name = filter(None, command.groups())
        request = queue_request(_ACTIONS[verb], name)
        if not (request in self._allowed or self.session.allows(request)):
            self._denied = request
            return
        self._allowed.remember(request)
        if size := self._line_size(buffer):
            if verb == b"SUB":
                self._subscribe(request)
            elif verb == b"DEL":
                self.session.changed(request)
            self._unanswered += 1
            self.session.messages_in += request.action == "write"
            buffer.forward(size)

    def _drop_line(self, buffer: FrameBuffer) -> None:
        end = buffer.data.find(b"\n", buffer.at)
        buffer.drop((len(buffer.data) if end < 0 else end + 1) - buffer.at)
        if end >= 0 and (request := self._denied):
            self._denied = None
            self._refusal = error_line(f"denied: {request.action} on {request.name}")
            self._after_answers()

    def on_broker(self, buffer: FrameBuffer) -> None:
        while buffer.is_readable and not self.time_slice.is_over():
            if not (size := self._line_size(buffer)):
                return
            is_answer = not buffer.data.startswith(b"MSG ", buffer.at)
            buffer.forward(size)
            if is_answer:
                self._unanswered -= 1
                self._after_answers()

    def recheck(self) -> Steps[None]:
        for request in list(self._subscriptions):
            if not self.session.still_allows(request):
                self.end(CloseReason.REVOKED, "a subscription was revoked")
                return
            yield None  # other connections may run between two checks

    def consuming(self) -> list[str]:
        return sorted(str(request.name) for request in self._subscriptions)

    def drain(self) -> None:
        self._draining = True
        self._after_answers()

    def goodbye(self, reason: CloseReason, detail: str) -> None:
        self.client_buffer.close()
        self.broker_buffer.close(error_line(reason.value))
        self.close(detail)

    def _subscribe(self, request: Request) -> None:
        self._subscriptions.add(request)
        if len(self._subscriptions) > MAX_SUBSCRIPTIONS:
            raise ProtocolError(f"over {MAX_SUBSCRIPTIONS} subscriptions")

    def _after_answers(self) -> None:
        """Refuse or say goodbye once the broker has answered all. Until then, read no command."""
        if not self._unanswered:
            if self._refusal:
                self.broker_buffer.insert(self._refusal)
                self._refusal = b""
            if self._draining:
                self.end(CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value)
        self.pause_client(bool(self._refusal) or self._draining)

    def _line_size(self, buffer: FrameBuffer) -> int:
        """Of the next line, or 0 if it has not all arrived. The buffer then gathers it."""
        limit = min(MAX_LINE_BYTES, self.session.limits.frame_size)
        end = buffer.data.find(b"\n", buffer.at, buffer.at + limit)
        if end >= 0:
            return end + 1 - buffer.at
        if len(buffer.data) - buffer.at >= limit:
            raise ProtocolError(f"a line is over {limit} bytes")
        buffer.need_until(b"\n", limit)
        return 0
