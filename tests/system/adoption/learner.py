"""Lines of a log, and a set of files to learn from them."""

import json

import yaml

from tests.system.adoption.commands import AMQP, KAFKA, OPENWIRE, ConfigFiles, run

UUID = "3f2b8c1e-9d4a-4b7e-8c21-5a6f7e8d9c0b"
OTHER_UUID = "00000000-aaaa-4bbb-8ccc-111111111111"
LISTENER_FIELDS = {
    "amqp": {"broker": "rabbitmq", "vhost": "/"},
    "kafka": {"broker": "kafka"},
    "openwire": {"broker": "activemq"},
}


def seen(action, kind=None, resource=None, listener="amqp", **fields):
    line = {"event": "denied", "enforced": False, "user": "ann", "peer": "10.0.0.1"}
    line |= {"listener": listener, **LISTENER_FIELDS[listener], "action": action, "kind": kind}
    line |= {"resource": resource, **fields}
    return json.dumps({key: value for key, value in line.items() if value is not None})


class Learner(ConfigFiles):
    def __init__(self, folder):
        super().__init__(folder, "users: {ann: {}, bo: {}}", listeners=[AMQP, KAFKA, OPENWIRE])
        self.log = folder / "log"

    def learn(self, *lines, options=(), replays=True):
        """The rules, which pass their own tests and allow all that they were learned from."""
        self.log.write_text("\n".join(lines) + "\n")
        self.rules.write_bytes(run("learn", *options, self.log).stdout_bytes)
        run("check", self.config, *(["--replay", self.log] if replays else []))
        return yaml.safe_load(self.rules.read_bytes())["rules"]

    def replay(self, *lines, code):
        return run("check", self.config, "--replay", "-", stdin="\n".join(lines), code=code).stdout
