"""Kroxylicious with no filter. It checks nothing, so this is a floor for what it costs."""

import contextlib
from pathlib import Path

from tests.support.gate import write_file
from tests.support.java import compiled, jars
from tests.support.processes import HOST, free_port, running

NAME = "Kroxylicious 0.12, no filter"
_JARS = ("io.kroxylicious:kroxylicious-runtime:0.12.0", "org.slf4j:slf4j-simple:2.0.17")
# Its start script leaves the heap, the collector and the compilers to the JVM, and so does this.
# The one option keeps compiler threads from ending, so that their CPU time can be told apart.
_JAVA = ("java", "-XX:-UseDynamicNumberOfCompilerThreads")


def _gateway(name, port, **more):
    nodes = [{"name": "only", "start": 1, "end": 1}]  # served on the next port
    ports = {"bootstrapAddress": f"{HOST}:{port}", "nodeIdRanges": nodes}
    return {"name": name, "portIdentifiesNode": ports, **more}


@contextlib.contextmanager
def kroxylicious(folder, upstream, pem):
    """One process before a broker with node id 1. Yields its plain port, TLS port and pid."""
    plain, secure = free_port(2), free_port(2)
    tls = {"key": {"privateKeyFile": str(pem), "certificateFile": str(pem)}}
    cluster = {
        "name": "bench",
        "targetCluster": {"bootstrapServers": upstream},
        "gateways": [_gateway("plain", plain), _gateway("tls", secure, tls=tls)],
    }
    settings, log = folder / "kroxylicious.yaml", folder / "kroxylicious.log"
    write_file(settings, {"virtualClusters": [cluster]})
    program = compiled(jars(*_JARS), Path(__file__).parent / "clients" / "PlainKroxylicious.java")
    argv = [*_JAVA, "-cp", program, "PlainKroxylicious", settings]
    with running(argv, log, lambda: "proxy is serving" in log.read_text(), kill_after=3) as process:
        yield plain, secure, process.pid
