"""Drives Driver.java."""

import contextlib
import json
import subprocess
from pathlib import Path

from tests.support.java import JAVA, compiled
from tests.support.launchers.rocketmq import VERSION, classpath, write_log_settings
from tests.support.processes import eventually, stop


class JavaError(Exception):
    """An exception in the client, with its causes."""


class JavaClient:
    """`server` is a name server's address, maybe after `tls:`. A secret key is `USER-pw`."""

    def __init__(self, process):
        self._process = process

    def _call(self, **order):
        self._process.stdin.write(json.dumps(order) + "\n")
        self._process.stdin.flush()
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise JavaError(answer["error"])
        return answer.get("result")

    def send(self, server, user, topic, body, how="plain", group="producers", secret=None):
        login = {"server": server, "user": user, "secret": secret or f"{user}-pw"}
        return self._call(do="send", **login, topic=topic, body=body, how=how, group=group)

    def consume(self, server, user, group, topic, how="push", namespace=None):
        login = {"server": server, "user": user, "secret": f"{user}-pw"}
        self._call(do="consume", **login, group=group, topic=topic, how=how, namespace=namespace)

    def received(self, group, at_least=0):
        """The bodies that this group's consumer has been given."""
        eventually(lambda: len(self._call(do="received", group=group)) >= at_least, 90, group)
        return self._call(do="received", group=group)

    def mqadmin(self, server, user, command, secret=None):
        """What the command prints, errors included."""
        words = [*command.split(), "-n", server]
        return self._call(do="mqadmin", user=user, secret=secret or f"{user}-pw", words=words)

    def stop_all(self):
        self._call(do="stop")


@contextlib.contextmanager
def java_client(folder, version=VERSION):
    write_log_settings(folder)
    argv = [
        *JAVA,
        "-Xmx256m",
        f"-Duser.home={folder}",
        f"-Drocketmq.home.dir={folder}",
        "-Drocketmq.client.rebalance.waitInterval=500",
        "-cp",
        compiled(classpath(version), Path(__file__).with_name("Driver.java")),
        "Driver",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (Path(folder) / "driver.log").open("w") as log,
        subprocess.Popen(argv, stderr=log, **pipes) as process,
    ):
        try:
            yield JavaClient(process)
        finally:
            stop(process, 2)
