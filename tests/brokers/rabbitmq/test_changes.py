"""The audit event `changed`."""

import pytest

from tests.brokers.rabbitmq.frames import Basic, Exchange, Queue, message, method

ARGUMENTS = {"x-note": "hunter2"}
BINDING = {"source": "mine.x", "binding_key": "k"}


@pytest.mark.parametrize(
    ("sent", "change", "kind", "resource", "more"),
    [
        (
            Queue.Declare(queue="mine.q", durable=True, arguments=ARGUMENTS),
            *("create", "queue", "mine.q", {"settings": ["durable", "x-note"]}),
        ),
        (
            Queue.Declare(exclusive=True),
            "create",
            "queue",
            "amq.gen-*",
            {"settings": ["exclusive"]},
        ),
        (
            Exchange.Declare(exchange="mine.x", internal=True, arguments=ARGUMENTS),
            *("create", "exchange", "mine.x", {"settings": ["internal", "x-note"]}),
        ),
        (Queue.Purge(queue="mine.q"), "purge", "queue", "mine.q", {}),
        (Queue.Delete(queue="mine.q"), "delete", "queue", "mine.q", {}),
        (Exchange.Delete(exchange="mine.x"), "delete", "exchange", "mine.x", {}),
        (
            Queue.Bind(0, "mine.q", "mine.x", "k", False, ARGUMENTS),
            "bind",
            "queue",
            "mine.q",
            BINDING,
        ),
        (Queue.Unbind(0, "mine.q", "mine.x", "k"), "unbind", "queue", "mine.q", BINDING),
        (Exchange.Bind(0, "mine.y", "mine.x", "k"), "bind", "exchange", "mine.y", BINDING),
        (Exchange.Unbind(0, "mine.y", "mine.x", "k"), "unbind", "exchange", "mine.y", BINDING),
    ],
)
def test_a_forwarded_change_is_logged_without_values(
    harness, connection, sent, change, kind, resource, more
):
    assert connection.client(method(sent)) == method(sent)
    [event] = harness.events("changed")
    wanted = {"user": "alice", "change": change, "kind": kind, "resource": resource, **more}
    assert wanted.items() <= event.items()
    assert "hunter2" not in str(event)


def test_what_changes_nothing_or_is_denied_is_not_logged(harness, connection):
    connection.client(
        method(Queue.Declare(queue="mine.q", passive=True)),
        method(Exchange.Declare(exchange="mine.x", passive=True)),
        method(Basic.Get(queue="mine.q")),
        message("", "mine.q"),
        method(Queue.Delete(queue="mine.secret")),
        method(Queue.Bind(0, "mine.q", "closed", "k"), 2),
    )
    assert (len(harness.events("denied")), harness.events("changed")) == (2, [])
