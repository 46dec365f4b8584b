"""What a commit of an offset in a retry or dead-letter topic would discard.

The messages are read one by one from the log. A pull would have to be made as the topic's own
group, and could then create that group or use up a reset of its offset.
"""

from mqgate.brokers.rocketmq.remoting import bodies, messages
from mqgate.brokers.rocketmq.remoting.control import ControlConnection
from mqgate.wire.remoting import codes, frames
from mqgate.wire.remoting.frames import Command

MAX_PASSED_OVER = 4096  # messages; a Java consumer runs at most 2,000 ahead of its last commit


async def passed_over(
    control: ControlConnection, group: str, topic: str, queue: int, until: int
) -> tuple[set[str], bool]:
    """The origins of the messages from the group's offset to `until`, and whether all were seen."""
    place = {"topic": topic, "queueId": str(queue)}
    found: set[str] = set()
    start = 0
    for code in (codes.QUERY_CONSUMER_OFFSET, codes.GET_MIN_OFFSET):
        reply = await control.call(Command(code, {**place, "consumerGroup": group}))
        if reply.code == frames.SUCCESS:
            start = max(start, int(reply.fields["offset"]))
        if start >= until:
            return found, True
    wanted = {"index": str(start), "count": str(min(until - start, MAX_PASSED_OVER))}
    reply = await control.call(Command(codes.QUERY_CONSUME_QUEUE, place | wanted))
    entries = bodies.read_reply(reply.body or b"{}").get("queueData") or ()
    for entry in entries:
        request = Command(codes.VIEW_MESSAGE_BY_ID, {"offset": str(entry["physicOffset"])})
        reply = await control.call(request, max_size=frames.MAX_FRAME_BYTES)
        if reply.code != frames.SUCCESS:
            return found, False
        found |= messages.origins_in(reply.body)
    return found, len(entries) == until - start
