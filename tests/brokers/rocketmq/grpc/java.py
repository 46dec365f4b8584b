"""The official Java gRPC client."""

from tests.support.java import compiled, jars

CLIENT = "org.apache.rocketmq:rocketmq-client-java:5.2.2"


def program(source, folder):
    """What follows `java` to run this source file, with the client's log under `folder`."""
    return [f"-Duser.home={folder}", "-Xmx512m", "-cp", compiled(jars(CLIENT), source), source.stem]
