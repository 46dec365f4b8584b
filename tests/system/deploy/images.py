"""Stand-ins for the images that the manifests name: the same programs at the same paths.

Each returns bubblewrap's options. The programs are this machine's packages and Maven's jars.
"""

import sys
from pathlib import Path

from tests.support.launchers import kafka, rocketmq
from tests.support.processes import ROOT

_QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"


def _visible(*paths):
    return [part for path in paths for part in ("--ro-bind", path, path)]


def _environment(**values):
    return [part for name, value in values.items() for part in ("--setenv", name, value)]


def _mqgate(folder):
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    variables = _environment(PATH=path, PYTHONPATH=str(ROOT / "proxy"))
    return _visible(sys.base_prefix, sys.prefix, ROOT / "proxy") + variables


def _rabbitmq(folder):
    path = "/usr/lib/rabbitmq/bin:/usr/bin:/bin"
    # Debian's start script execs the VM only under systemd. The image's always does.
    return _environment(PATH=path, HOME="/var/lib/rabbitmq", RUNNING_UNDER_SYSTEMD="true")


def _kafka(folder):
    classpath = kafka.classpath()
    programs = {
        "kafka-storage.sh": "kafka.tools.StorageTool",
        "kafka-server-start.sh": "kafka.Kafka",
    }
    for script, main in programs.items():
        (folder / script).write_text(
            f"#!/bin/sh\nexec java {_QUICK_JVM} $KAFKA_HEAP_OPTS $KAFKA_OPTS"
            " ${KAFKA_JMX_OPTS:--Dcom.sun.management.jmxremote}"  # as kafka-run-class.sh has it
            f" -cp '{classpath}' {main} \"$@\"\n"
        )
        (folder / script).chmod(0o755)
    return [*_visible(Path(classpath).parent), "--ro-bind", folder, "/opt/kafka/bin"]


def _activemq(folder):
    # The launcher finds its home from its own real path, which Debian keeps elsewhere.
    home = "-Dactivemq.home=/opt/apache-activemq"
    link = ["--symlink", "/usr/share/activemq", "/opt/apache-activemq"]
    return link + _environment(JDK_JAVA_OPTIONS=f"{_QUICK_JVM} {home}")


def _rocketmq(folder):
    # The image has Java 8, which has no modules, so all JDK internals are accessible.
    opened = " ".join(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in ("java.nio", "java.lang", "jdk.internal.ref", "sun.nio.ch")
    )
    full_disk = "-Drocketmq.broker.diskSpaceWarningLevelRatio=0.99"
    options = f"{_QUICK_JVM} {opened} {full_disk}"
    jars = ["--ro-bind", Path(rocketmq.classpath()).parent, "/home/rocketmq/lib"]
    return jars + _environment(ROCKETMQ_HOME="/home/rocketmq", JDK_JAVA_OPTIONS=options)


IMAGES = {
    "mqgate": _mqgate,
    "rabbitmq": _rabbitmq,
    "apache/kafka": _kafka,
    "apache/activemq-classic": _activemq,
    "apache/rocketmq": _rocketmq,
}
