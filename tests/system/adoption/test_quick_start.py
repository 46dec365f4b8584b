"""Runs the commands of docs/quick-start.md against a real RabbitMQ, and compares their output.

Only the ports and the pasted password differ from the page. The step that installs mqgate is left
to tests/system/deploy/test_install.py.
"""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.gate import MQGATE, serve
from tests.support.launchers.rabbitmq import BIN, rabbitmq
from tests.support.processes import ROOT, free_port


@pytest.fixture
def node(tmp_path):
    """A broker that has no account for mqgate yet."""
    with rabbitmq(tmp_path, {"vhosts": [{"name": "/"}]}) as node:
        yield node


def console_commands(page):
    """Each `$ command` of the page, with the output that is shown below it."""
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            yield command, shown


class Terminal:
    """A shell whose `rabbitmqctl` talks to `node`, and which keeps what is exported."""

    def __init__(self, folder, node):
        self._folder = folder
        variables = [f"{name}={value}" for name, value in node.environment().items()]
        rabbitmqctl = shlex.join(["env", *variables, str(BIN / "rabbitmqctl")])
        self._preamble = [f'rabbitmqctl() {{ {rabbitmqctl} "$@"; }}']

    def run(self, command):
        if command.startswith("export "):
            self._preamble.append(command)
        path = os.pathsep.join([str(Path(MQGATE).parent), os.environ["PATH"]])
        return subprocess.run(
            ["bash", "-c", "\n".join([*self._preamble, command])],
            cwd=self._folder,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        ).stdout


def test_the_client_is_allowed_and_then_denied(tmp_path, node):
    page = (ROOT / "docs/quick-start.md").read_text()
    ports = {"5672": str(node.port), "5673": str(free_port())}
    page = re.sub(r"\b567[23]\b", lambda port: ports[port[0]], page)
    (tmp_path / "send.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    terminal, password = Terminal(tmp_path, node), ""

    with contextlib.ExitStack() as first_terminal:
        for command, shown in console_commands(page):
            if command.startswith("mqgate run "):
                gate = first_terminal.enter_context(serve(tmp_path / command.split()[-1]))
                continue
            is_edit = command.startswith("mqgate rule add ")
            with gate.reloading() if is_edit else contextlib.nullcontext():
                output = terminal.run(command.replace("PASTE-IT-HERE", password))
                assert re.search(".*".join(map(re.escape, shown.split("…"))), output), output
            if generated := re.search(r"shown only now: (\S+)", output):
                password = generated[1]
        assert gate.wait_for("denied")["resource"] == "app.orders"

    # The first message arrived, and the second did not.
    assert node.ctl("list_queues", "--no-table-headers").split() == ["app.orders", "1"]
