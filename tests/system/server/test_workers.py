"""A worker that stands still or meets a bug takes nobody else with it."""

import os
import signal
import socket
from types import SimpleNamespace

import trio

from mqgate.addresses import Endpoint, parse_ip
from mqgate.server.connection import AcceptedClient, Connection
from mqgate.server.rpc import RpcChannel
from mqgate.server.worker import Worker
from mqgate.server.worker_process import SupervisorClient
from tests.support.gate import gate
from tests.support.processes import HOST, eventually, free_port
from tests.support.sessions import FilterHarness


def test_a_worker_that_stands_still_is_replaced_and_reloads_go_on(tmp_path):
    listener = {"protocol": "amqp", "upstream": {"address": f"{HOST}:{free_port()}"}}
    with gate(tmp_path, listener, {"alice": {}, "bob": {}}, [], workers=2) as running:
        stuck = running.wait_for("worker_started", worker=1)["pid"]
        os.kill(stuck, signal.SIGSTOP)
        try:
            running.change(users={"alice": {}})
        except AssertionError:
            os.kill(stuck, signal.SIGKILL)
            raise
        eventually(lambda: len(running.events("worker_started", worker=1)) == 2)
        assert [each["worker"] for each in running.events("worker_died")] == [1]


def test_events_that_the_hub_has_yet_to_take_are_bounded_in_bytes():
    async def flood():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            async with trio.open_nursery() as nursery:
                supervisor = SupervisorClient()
                supervisor.channel = RpcChannel(ours, None, nursery)
                for _ in range(1000):
                    supervisor.record("denied", {"resource": "x" * 30_000})
                nursery.cancel_scope.cancel()
        return sum(map(len, supervisor.channel.stream.backlog))

    assert 0 < trio.run(flood) < 5 * 2**20


def test_a_bug_in_one_filter_does_not_break_the_connection_list():
    rig = FilterHarness("amqp", [])
    arrival = AcceptedClient("1", "amqp", parse_ip(HOST), 1, Endpoint(HOST, 7000), 1)
    with socket.socket() as sock:
        connection = Connection(SimpleNamespace(context=rig.context), sock, arrival, None)
        connection._relay = SimpleNamespace(filter=SimpleNamespace(consuming=lambda: 1 / 0))
        assert connection.describe()["consuming"] == []
    assert [each["error"] for each in rig.events("internal_error")] == ["ZeroDivisionError"]


def test_a_listener_that_moves_to_another_broker_judges_those_it_drains():
    before = FilterHarness("amqp", [], listener={"mode": "observe"})
    after = FilterHarness(
        "amqp", [], listener={"upstream": {"address": f"{HOST}:7002"}, "deny_from": HOST}
    )

    async def moved():
        async with trio.open_nursery() as nursery:
            worker = Worker(before, nursery, first=True)
            await worker.use(before.context.snapshot)
            context = worker._frontends["amqp"].context
            await worker.use(after.context.snapshot)
            nursery.cancel_scope.cancel()
        return context.listener

    listener = trio.run(moved)
    assert listener.upstream == before.context.listener.upstream
    assert (listener.mode, listener.admits(parse_ip(HOST))) == ("enforce", False)
