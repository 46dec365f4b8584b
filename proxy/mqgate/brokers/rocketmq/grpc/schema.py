"""The messages of `apache.rocketmq.v2` that mqgate reads, as RocketMQ 5.5 knows them.

A request is forwarded as these fields alone, so that a newer broker cannot act on one that nobody
checked. Text and inner messages that name no resource are plain bytes here.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

Message = Any  # the classes are built at run time

OK = 20000
BAD_REQUEST = 40000
INVALID_RECEIPT_HANDLE = 40013
UNAUTHORIZED = 40100  # the broker's answer to a bad login and to a denial alike
TOO_MANY_REQUESTS = 42900
INTERNAL_SERVER_ERROR = 50001

# NAME=NUMBER, then :TYPE unless it is bytes. A * repeats the field; a ? puts it in the one-of.
_MESSAGES = {
    "Resource": "namespace=1 name=2",
    "Status": "code=1:int message=2",
    "Address": "host=1 port=2:int",
    "Endpoints": "scheme=1:int *addresses=2:Address",
    "Broker": "name=1 id=2:int endpoints=3:Endpoints",
    "Queue": "topic=1:Resource id=2:int permission=3:int broker=4:Broker",
    "Property": "key=1 value=2",
    "System": (
        "tag=1 *keys=2 message_id=3 digest=4 encoding=5:int type=6:int born_at=7 born_host=8"
        " deliver_at=11 queue_id=13:int attempt=16:int group=17 trace_context=18 recover_after=19"
        " lite_topic=21 priority=22:int"
    ),
    "Message": "topic=1:Resource *properties=2:Property system=3:System body=4",
    "Send": "*messages=1:Message",
    "Route": "topic=1:Resource endpoints=2:Endpoints",
    "Assign": "topic=1:Resource group=2:Resource endpoints=3:Endpoints",
    "Receive": (
        "group=1:Resource queue=2:Queue filter=3 batch=4:int invisible_for=5 auto_renew=6:int"
        " poll_for=7 attempt_id=8"
    ),
    "Acked": "message_id=1 handle=2",
    "Ack": "group=1:Resource topic=2:Resource *entries=3:Acked",
    "DeadLetter": (
        "group=1:Resource topic=2:Resource handle=3 message_id=4 attempt=5:int attempts=6:int"
    ),
    "Postpone": (
        "group=1:Resource topic=2:Resource handle=3 invisible_for=4 message_id=5 suspend=7:int"
    ),
    "Presence": "group=1:Resource client_type=2:int",
    "End": (
        "topic=1:Resource message_id=2 transaction_id=3 resolution=4:int source=5:int"
        " trace_context=6"
    ),
    "Recall": "topic=1:Resource handle=2",
    "Publishing": "*topics=1:Resource max_body=2:int validate_type=3:int",
    "Subscribed": "topic=1:Resource filter=2",
    "Subscription": "group=1:Resource *entries=2:Subscribed fifo=3:int batch=4:int poll_for=5",
    "Settings": (
        "client_type=1:int access_point=2 backoff=3 timeout=4 ?publishing=5:Publishing"
        " ?subscription=6:Subscription user_agent=7 metric=8"
    ),
    "Diagnosis": "nonce=1 text=2",
    "Orphan": "message=1:Message",
    "Trial": "nonce=1 message=2:Message",
    "Command": (
        "status=1:Status ?settings=2:Settings ?stack=3:Diagnosis ?verified=4:Diagnosis"
        " ?orphan=5:Orphan ?print_stack=6:Diagnosis ?verify=7:Trial"
    ),
    # Replies. Each starts with a status, and their other fields pass as they came.
    "Reply": "status=1:Status",
    "Routes": "status=1:Status *queues=2:Queue",
    "Assignment": "queue=1:Queue",
    "Assignments": "status=1:Status *assignments=2:Assignment",
    "Receipt": "handle=12",
    "Delivered": "system=3:Receipt",
    "Delivery": "status=1:Status message=2:Delivered",
}


def _build() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"": kinds.TYPE_BYTES, "int": kinds.TYPE_INT32}
    # proto2 keeps apart a field that is absent from one that is zero, as some of these must.
    file = descriptor_pb2.FileDescriptorProto(name="rocketmq", package="mqgate", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if "?" in fields:
            message.oneof_decl.add(name="choice")
        for text in fields.split():
            name, _, rest = text.partition("=")
            number, _, kind = rest.partition(":")
            message.field.add(
                name=name.lstrip("*?"),
                number=int(number),
                label=kinds.LABEL_REPEATED if name[0] == "*" else kinds.LABEL_OPTIONAL,
                type=scalars.get(kind, kinds.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".mqgate.{kind}",
                oneof_index=0 if name[0] == "?" else None,
            )
    # A private pool cannot clash with an official client in the same process.
    built = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    described = built.message_types_by_name
    return {name: message_factory.GetMessageClass(described[name]) for name in _MESSAGES}


TYPES = _build()


def parse(name: str, data: bytes) -> Message:
    """Raises `ValueError`."""
    try:
        return TYPES[name].FromString(data)
    except DecodeError:
        raise ValueError("a malformed protobuf message") from None


def status_reply(code: int, text: str) -> bytes:
    """A reply to any call, that holds only a status."""
    reply = TYPES["Reply"](status={"code": code, "message": text.encode()})
    return bytes(reply.SerializeToString())


def text(value: bytes) -> str:
    return value.decode(errors="replace")
