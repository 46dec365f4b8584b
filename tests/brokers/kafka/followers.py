"""Programs on three client libraries, which produce what they are told and print what they read."""

import contextlib
import subprocess
import sys
from pathlib import Path

from tests.support.java import JAVA, cached, compiled, run_tool
from tests.support.launchers.kafka import classpath
from tests.support.processes import HOST, eventually

CLIENTS = Path(__file__).with_name("clients")


def go_client():
    def build(folder):
        unoptimised = "-gcflags=all=-N -l"  # which compiles much sooner
        run_tool(["go", "build", unoptimised, "-o", folder / "client"], cwd=CLIENTS / "go")

    sources = sorted((CLIENTS / "go").iterdir())
    return cached([source.read_text() for source in sources], build) / "client"


PROGRAMS = {
    "java": lambda: [*JAVA, "-cp", compiled(classpath(), CLIENTS / "Follow.java"), "Follow"],
    "librdkafka": lambda: [sys.executable, CLIENTS / "follow.py"],
    "go": lambda: [go_client()],
}


class Follower:
    def __init__(self, process, output):
        self.process = process
        self._output = output

    def produce(self, topic, value):
        print(topic, value, file=self.process.stdin, flush=True)

    def seen(self, topic):
        """The values that it has read from a topic, and "denied" for each refusal."""
        lines = self._output.read_text().split("\n")[:-1]
        return [line.split()[1] for line in lines if line.startswith(f"{topic} ")]

    def wait_for(self, topic, value):
        try:
            eventually(lambda: value in self.seen(topic), 60)
        except TimeoutError:
            log = self._output.with_suffix(".log").read_text()[-3000:]
            raise AssertionError(f"no {value[:20]} from {topic}:\n{log}") from None

    def round_trip(self, topic, value):
        self.produce(topic, value)
        self.wait_for(topic, value)


@contextlib.contextmanager
def follower(library, folder, port, *topics):
    """Logged in as alice."""
    argv, output = [*PROGRAMS[library](), f"{HOST}:{port}", *topics], folder / f"{library}.out"
    with (
        output.open("w") as out,
        output.with_suffix(".log").open("w") as log,
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=out, stderr=log, text=True) as process,
    ):
        try:
            yield Follower(process, output)
        finally:
            process.kill()
