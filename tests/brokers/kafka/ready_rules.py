"""Running Kafka's own programs under the files in rules/."""

import contextlib
import re
import time

import yaml

from tests.brokers.kafka.wire import TOPIC
from tests.support.java import JAVA, jars
from tests.support.launchers.kafka import LOGGER, PLAIN_MODULE
from tests.support.processes import HOST, ROOT, eventually, running

TOPIC_DENIED, GROUP_DENIED, CLUSTER_DENIED = 29, 30, 31
RETENTION = "retention.bytes"
POLL_SECONDS = 0.2  # each check reads whole logs, on the CPU that the program needs


def connect_classpath():
    """Connect, MirrorMaker and the file connectors, which do not run on a later Connect."""
    mirror, file = "org.apache.kafka:connect-mirror:4.3.2", "org.apache.kafka:connect-file:4.3.1"
    return jars(mirror, file, LOGGER)


def ready_rules(*names, more=()):
    """The text of one file with the rules and tests of these, and `more` rules."""
    files = [yaml.safe_load((ROOT / f"rules/kafka-{name}.yaml").read_text()) for name in names]
    joined = {key: [each for file in files for each in file[key]] for key in ("rules", "tests")}
    joined["rules"] += more
    return yaml.safe_dump({"brokers": "kafka", **joined})


def members(**groups_by_user):
    return {
        user: {"password": f"{user}-pw", "groups": groups}
        for user, groups in groups_by_user.items()
    }


def login(user):
    return f'{PLAIN_MODULE} required username="{user}" password="{user}-pw";'


def client_settings(guard, user):
    return {
        "bootstrap.servers": f"{HOST}:{guard.port}",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": login(user),
    }


def prefixed(prefix, settings):
    return {f"{prefix}.{key}": value for key, value in settings.items()}


def properties(path, settings):
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def denials(*guards):
    fields = ("user", "action", "kind", "resource")
    return {tuple(map(it.get, fields)) for guard in guards for it in guard.events("denied")}


def commit(wire, group, topic, offset):
    """The error code."""
    topics = [{"name": topic, "partitions": [{"committed_offset": offset}]}]
    answer = wire.ask("OffsetCommit", 8, group_id=group, topics=topics)
    return answer.topics[0].partitions[0].error_code


def committed(wire, group, topic):
    topics = [{"name": topic, "partition_indexes": [0]}]
    answer = wire.ask("OffsetFetch", 7, group_id=group, topics=topics)
    return answer.topics[0].partitions[0].committed_offset if answer.topics else None


def retention(wire, topic):
    asked = {"resource_type": TOPIC, "resource_name": topic, "configuration_keys": [RETENTION]}
    return int(wire.ask("DescribeConfigs", 4, resources=[asked]).results[0].configs[0].value)


def set_retention(wire, topic, size):
    """The error code."""
    configs = [{"name": RETENTION, "value": str(size)}]
    change = {"resource_type": TOPIC, "resource_name": topic, "configs": configs}
    return wire.ask("IncrementalAlterConfigs", 1, resources=[change]).responses[0].error_code


class Program:
    def __init__(self, process, log, guards, denied_user, harmless_error):
        self.process, self.log, self.guards = process, log, guards
        self.denied_user, self.harmless_error = denied_user, harmless_error

    def logged(self, level):
        return re.findall(rf"^\[.*?\] {level} (.*)", self.log.read_text(), re.MULTILINE)

    def check(self):
        denied = [each for each in denials(*self.guards) if each[0] != self.denied_user]
        assert not denied, denied
        errors = [line for line in self.logged("ERROR") if not line.endswith(self.harmless_error)]
        assert not errors, errors
        assert self.process.poll() is None, self.log.read_text()[-4000:]

    def wait_for(self, condition):
        """Fails at once if the program ends, logs an error or is denied something."""

        def holds():
            self.check()
            return condition() or time.sleep(POLL_SECONDS)

        return eventually(holds, 240, condition)


@contextlib.contextmanager
def java_program(folder, guards, classpath, *arguments, denied_user=None, harmless_error=()):
    """Nobody but `denied_user` may be denied, and any error must end with `harmless_error`."""
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    argv, log = [*JAVA, "-Xmx384m", quiet, "-cp", classpath, *arguments], folder / "program.log"
    with running(argv, log, lambda: True, kill_after=0) as process:
        program = Program(process, log, guards, denied_user, harmless_error)
        yield program
        program.check()
