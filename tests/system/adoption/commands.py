"""The commands, run in this process, and small sets of files to run them on."""

import json
from pathlib import Path

from click.testing import CliRunner

from mqgate.cli.main import main

AMQP = "{name: amqp, protocol: amqp, listen: '127.0.0.1:7000', upstream: {address: 'localhost:1'}}"
KAFKA = AMQP.replace("amqp", "kafka").replace("7000", "7001")
OPENWIRE = AMQP.replace("amqp", "openwire").replace("7000", "7002")
ROCKETMQ = AMQP.replace("amqp", "rocketmq").replace("7000", "7003")


def run(*arguments, stdin=None, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


class ConfigFiles:
    def __init__(self, folder, users="users: {}\n", rules="rules: []\n", listeners=(AMQP,)):
        self.folder = Path(folder)
        self.config, self.users, self.rules = (
            self.folder / f"{name}.yaml" for name in ("mqgate", "users", "rules")
        )
        self.users.write_bytes(users.encode())
        self.rules.write_bytes(rules.encode())
        self.name_files(listeners=listeners)

    def name_files(self, users="users.yaml", rules="rules.yaml", listeners=(AMQP,)):
        listed = ", ".join(listeners)
        self.config.write_text(f"users: {users}\nrules: {rules}\nlisteners: [{listed}]\n")

    def edit(self, *words, password=None, code=0):
        """A `user` or `rule` command."""
        extra = [] if password is None else ["--password-stdin"]
        return run(*words, *extra, "--config", self.config, stdin=password, code=code)

    def listed(self, *words):
        return json.loads(self.edit(*words, "--json").stdout)

    def refused(self, *words, password=None):
        """What a command says as it exits 2, having changed no file."""
        before = self.contents()
        result = self.edit(*words, password=password, code=2)
        assert self.contents() == before
        return result.stderr

    def accepts(self, name, password):
        words = ["user", "verify", name, "--password-stdin", "--config", str(self.config)]
        return {0: True, 1: False}[CliRunner().invoke(main, words, password).exit_code]

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
