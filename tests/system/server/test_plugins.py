"""What the server owes to plug-ins, and how it limits the harm of a bad one."""

import gc
import os
import sys
import threading
import time

import pytest

from mqgate.plugins import Fetched, Plugin
from mqgate.policy import Request
from mqgate.policy.budget import BUDGET_EXHAUSTED
from mqgate.server.process import collector_paused
from mqgate.server.reading import ServerSourceCache, first_reading
from tests.support.gate import mqgate, serve, write_file, write_files
from tests.support.processes import HOST, ROOT, free_port
from tests.support.sessions import FilterHarness

LISTENER = {"protocol": "amqp", "upstream": {"address": f"{HOST}:{free_port()}"}}


class UsesRich(Plugin):
    def __init__(self, options):
        import rich

        self.library = rich


class FailsInWorkers(Plugin):
    def __init__(self, options):
        if sys.argv[0].endswith("worker_process.py"):
            raise ValueError("its lock file is taken")


class Slow(Plugin):
    def check_request(self, subject, request):
        ends = time.thread_time() + 0.015
        while request.name.startswith("slow") and time.thread_time() < ends:
            pass


class ReportsCollector(Plugin):
    async def fetch(self, version):
        return Fetched(f"users: {{collecting-{gc.isenabled()}: {{}}}}".encode())


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Installs the plug-ins above and a stand-in for rich: here, and for a child given this."""
    site = tmp_path / "site"
    (record := site / "server_plugins-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: server-plugins\nVersion: 1\n")
    plugins = (UsesRich, FailsInWorkers, Slow, ReportsCollector)
    lines = "".join(f"{it.__name__} = {__name__}:{it.__name__}\n" for it in plugins)
    (record / "entry_points.txt").write_text(f"[mqgate.plugins]\n{lines}")
    (site / "rich.py").write_text("")
    monkeypatch.syspath_prepend(site)
    paths = [str(site), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def test_a_plug_in_that_imports_rich_passes_check_and_runs(tmp_path, environment):
    config = write_files(tmp_path, LISTENER, {}, [], plugins="UsesRich")
    assert mqgate("check", config, env=environment).returncode == 0
    with serve(config, env=environment) as gate:
        assert gate.events("ready")


def test_files_that_a_worker_cannot_use_fail_the_reload_and_kill_no_worker(tmp_path, environment):
    config = write_files(tmp_path, LISTENER, {"alice": {}, "bob": {}}, [], workers=2)
    with serve(config, env=environment) as gate:
        with gate.reloading("reload_failed"):
            write_file(config, {**gate.settings, "plugins": "FailsInWorkers"})
        assert "its lock file is taken" in gate.events("reload_failed")[0]["cause"]
        with gate.reloading("logins_withdrawn"):
            write_file(tmp_path / "users.yaml", {"users": {"alice": {}}})
        gate.change(settings={})
        assert not gate.events("worker_died")


@pytest.mark.usefixtures("environment")
def test_a_slow_check_uses_up_the_time_of_its_own_connection_only():
    rules = [{"users": "alice", "allow": "read", "queue": "*"}]
    harness = FilterHarness("amqp", rules, plugins="Slow")
    greedy, other = harness.session(), harness.session()
    requests = [Request("read", "queue", f"slow{number}", "/") for number in range(20)]
    allowed = list(map(greedy.allows, requests))
    assert (allowed[0], allowed[-1]) == (True, False)
    assert harness.events("denied")[-1]["reason"] == BUDGET_EXHAUSTED
    assert other.allows(requests[-1])
    harness.time += 10
    assert greedy.allows(requests[-1])


@pytest.mark.usefixtures("environment")
async def test_the_collector_runs_while_a_reload_waits_for_a_new_source(tmp_path):
    config, cache = write_files(tmp_path, LISTENER, {}, []), ServerSourceCache()
    reading = await first_reading(config, cache)
    settings = {"users": {"plugin": "ReportsCollector"}, "plugins": "ReportsCollector"}
    listener = {**LISTENER, "name": "amqp", "listen": f"{HOST}:7000"}
    write_file(config, {"rules": "rules.yaml", "listeners": [listener], **settings})
    assert list(reading.again(cache).snapshot.users.users) == ["collecting-True"]


def test_the_collector_stays_off_until_the_last_pause_ends():
    def pause_briefly():
        with collector_paused():
            pass

    with collector_paused():
        pause_briefly()
        (thread := threading.Thread(target=pause_briefly)).start()
        thread.join()
        assert not gc.isenabled()
    assert gc.isenabled()
