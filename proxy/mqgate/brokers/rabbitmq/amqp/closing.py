"""The ways in which mqgate ends an open connection. `text` is for the client."""

from mqgate.runtime.filter import Filter
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import ReplyCode


def send_close(filter: Filter, code: ReplyCode, text: str) -> None:
    """Send connection.close to both sides, and read nothing more from the client."""
    filter.broker_buffer.close(frames.close(0, code, text))
    filter.client_buffer.close(frames.NORMAL_CLOSE)
    filter.pause_client(True)


def abort(filter: Filter, code: ReplyCode, text: str, log_reason: str) -> None:
    """`send_close`, and hang up once the client has the rest of the frame that it is being sent."""
    send_close(filter, code, text)
    filter.close_between_frames(log_reason)
