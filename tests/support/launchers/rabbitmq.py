"""A private, throw-away RabbitMQ node, from Debian's rabbitmq-server or conda-forge's.

with rabbitmq(folder) as node:
    ...  # AMQP 0-9-1 on node.address; node.upstream is a listener's `upstream:`
"""

import base64
import contextlib
import hashlib
import json
import os
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import conda
from tests.support.processes import HOST, accepts, free_port, running

BIN = Path("/usr/lib/rabbitmq/bin")
RELEASE_4 = "4.2.5"
ACCOUNT = "mqgate"
PASSWORD = "service-account-pw"
PLUGIN_PROTOCOLS = ("mqtt", "stomp")


def programs(release=None):
    """The folder of rabbitmq-server, and a PATH with its Erlang. Debian's, or this release."""
    path = os.environ.get("PATH", os.defpath)
    if release is None:
        return BIN, path
    prefix = conda.installed(f"rabbitmq-server={release}")
    return prefix / "lib" / "rabbitmq" / "sbin", f"{prefix / 'bin'}{os.pathsep}{path}"


def password_hash(password, algorithm="sha256"):
    salt = os.urandom(4)
    return base64.b64encode(
        salt + hashlib.new(algorithm, salt + password.encode()).digest()
    ).decode()


def user(name, password, tags=(), algorithm="sha256"):
    """An entry of a definitions file's `users`."""
    return {
        "name": name,
        "password_hash": password_hash(password, algorithm),
        "hashing_algorithm": f"rabbit_password_hashing_{algorithm}",
        "tags": list(tags),
    }


def permission(name, vhost="/", configure=".*", write=".*", read=".*"):
    return {"user": name, "vhost": vhost, "configure": configure, "write": write, "read": read}


def with_service_account(definitions=None, password=PASSWORD):
    """`definitions` and mqgate's account, which may do anything in each of their vhosts."""
    merged = {"vhosts": [{"name": "/"}], "users": [], "permissions": [], **(definitions or {})}
    rights = [permission(ACCOUNT, vhost["name"]) for vhost in merged["vhosts"]]
    merged["users"] = [*merged["users"], user(ACCOUNT, password, ["impersonator"])]
    merged["permissions"] = [*merged["permissions"], *rights]
    return merged


class Node:
    """`stop` and `start` keep the node's ports and data."""

    def __init__(self, home, host, port, prefix, release=None):
        self.release = release
        self.bin, self.path = programs(release)
        self.home, self.host, self.port, self.prefix = home, host, port, list(prefix)
        self.address = f"{host}:{port}"
        self.upstream = {"address": self.address, "username": ACCOUNT, "password": PASSWORD}
        self.log = home / "console.log"
        self.tls_port = None
        self.plugin_ports = {}  # by protocol
        self.process = None
        self.distribution_port = free_port(3)  # then epmd's, then rabbitmqctl's
        self.epmd_port = self.distribution_port + 1
        self.name = f"test{self.distribution_port}@localhost"
        self._running = contextlib.ExitStack()

    def upstream_for(self, protocol):
        """The `upstream:` of a listener of this protocol."""
        port = self.port if protocol == "amqp" else self.plugin_ports[protocol]
        return {**self.upstream, "address": f"{self.host}:{port}"}

    def start(self):
        self.process = self._running.enter_context(
            self._run([self.bin / "rabbitmq-server"], self._listening)
        )

    def stop(self):
        self._running.close()

    def kill(self):
        self.process.kill()
        self.stop()

    def restart(self):
        self.stop()
        self.start()

    def ctl(self, *arguments):
        """What rabbitmqctl prints. It takes about a second to start."""
        argv = [*self.prefix, self.bin / "rabbitmqctl", "-q", "-n", self.name, *arguments]
        done = subprocess.run(
            argv, env=self.environment(), cwd=self.home, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"rabbitmqctl {arguments[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _run(self, argv, ready):
        argv = [*self.prefix, *argv]
        return running(argv, self.log, ready, env=self.environment(), cwd=self.home)

    def _accepts(self, host, port):
        if not self.prefix:
            return accepts(port, host)
        probe = [*self.prefix, "bash", "-c", 'exec 3<>"/dev/tcp/$0/$1"', host, str(port)]
        return subprocess.run(probe, capture_output=True).returncode == 0

    def _listening(self):
        if not all(self._accepts(self.host, port) for port in self.plugin_ports.values()):
            return False
        if self.prefix:
            return self._accepts(self.host, self.port)
        with contextlib.suppress(OSError), socket.create_connection((self.host, self.port), 2) as s:
            s.sendall(b"AMQP\0\0\x09\x01")
            return s.recv(1) == b"\x01" and (not self.tls_port or accepts(self.tls_port, self.host))
        return False

    def environment(self):
        home, port = self.home, self.distribution_port
        loopback = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
        return {
            "PATH": self.path,
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.epmd_port),
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(port),
            "RABBITMQ_CONF_ENV_FILE": str(home / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "mnesia"),
            "RABBITMQ_LOG_BASE": str(home / "log"),
            # Makes the start script exec the VM, so that the child's pid is the node's.
            "RUNNING_UNDER_SYSTEMD": "true",
            # A VM that is named here skips RabbitMQ's own distribution set-up, which listens
            # on every interface for a moment.
            "RABBITMQ_SERVER_ERL_ARGS": (
                f"+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -sname {self.name} {loopback}"
                f" -kernel inet_dist_listen_min {port} -kernel inet_dist_listen_max {port}"
            ),
            "RABBITMQ_CTL_ERL_ARGS": loopback,
            "RABBITMQ_CTL_DIST_PORT_MIN": str(port + 2),
            "RABBITMQ_CTL_DIST_PORT_MAX": str(port + 2),
        }


@contextlib.contextmanager
def rabbitmq(
    folder,
    definitions=None,
    *,
    host=HOST,
    port=None,
    tls=None,
    config="",
    plugins=(),
    protocols=(),
    prefix=(),
    release=None,
):
    """Run a node in a new folder under `folder`.

    `definitions` are as `rabbitmqctl export_definitions` writes them, and by default hold only
    the service account. `tls` is the paths of a CA, a certificate and its key, served on
    `node.tls_port`. `config` is more of rabbitmq.conf, and may name the listener itself.
    `protocols` are those of `PLUGIN_PROTOCOLS` to serve as well, on `node.plugin_ports`.
    `prefix` goes before each command, such as `["ip", "netns", "exec", "pod"]`.
    `release` is a version on conda-forge, such as `RELEASE_4`, in place of Debian's.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    home = Path(tempfile.mkdtemp(prefix="rabbitmq-", dir=folder)).resolve()
    node = Node(home, host, port or free_port(), prefix, release)
    settings = {
        "disk_free_limit.absolute": "10MB",
        "log.console": "true",
        "log.file": "false",
        "load_definitions": home / "definitions.json",
    }
    # With no listener of its own, RabbitMQ would open port 5672 on every interface.
    if not any(line.strip().startswith("listeners.tcp") for line in config.splitlines()):
        settings["listeners.tcp.1"] = node.address
    for protocol in protocols:
        node.plugin_ports[protocol] = free_port()
        settings[f"{protocol}.listeners.tcp.1"] = f"{host}:{node.plugin_ports[protocol]}"
        plugins = (*plugins, f"rabbitmq_{protocol}")
    if tls:
        node.tls_port = free_port()
        settings["listeners.ssl.1"] = f"{host}:{node.tls_port}"
        for key, path in zip(("cacertfile", "certfile", "keyfile"), tls, strict=True):
            settings[f"ssl_options.{key}"] = path
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    (home / "rabbitmq.conf").write_text(f"{lines}{config}\n")
    (home / "definitions.json").write_text(json.dumps(definitions or with_service_account()))
    (home / "enabled_plugins").write_text(f"[{','.join(plugins)}].\n")
    (home / ".erlang.cookie").write_text(secrets.token_hex(16))
    (home / ".erlang.cookie").chmod(0o400)

    epmd = ["epmd", "-address", HOST, "-port", str(node.epmd_port)]
    with node._run(epmd, lambda: node._accepts(HOST, node.epmd_port)):
        try:
            node.start()
            yield node
        finally:
            node.stop()
