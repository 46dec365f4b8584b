"""A real RocketMQ in one JVM: name server, brokers and, if asked for, the gRPC proxy.

Some of its ports bind every interface whatever the settings, so it runs in a network namespace of
its own. The tests reach it at `host`, and it sees them as `client_host`.
"""

import base64
import contextlib
import hmac
import json
import os
import socket
import struct
from pathlib import Path

from tests.support import netns
from tests.support.java import JAVA, compiled, jars
from tests.support.processes import eventually, running

VERSION = "5.5.0"
OLDEST = "4.9.7"
CLUSTER = "DefaultCluster"
NAMESRV_PORT = 9876
BROKER_PORT = 10911  # further brokers follow in steps of 10
GRPC_PORT = 8081
USERNAME, PASSWORD = "mqgate", "service-secret"  # a super user, where logins are on

_AUTH = "org.apache.rocketmq.auth"
_PROXY_AUTH = "org.apache.rocketmq.proxy.auth"
_OPENED = ["java.nio", "java.lang", "java.util", "jdk.internal.ref", "sun.nio.ch"]
_SMALL_BROKER = {
    "mappedFileSizeCommitLog": 64 << 20,
    "mappedFileSizeConsumeQueue": 600_000,
    "mappedFileSizeTimerLog": 16 << 20,
    "maxHashSlotNum": 10_000,
    "maxIndexNum": 400_000,
    "timerRollWindowSlot": 3600,
    # A busy test machine is not an overloaded broker.
    "brokerFastFailureEnable": "false",
    "osPageCacheBusyTimeOutMills": 60_000,
    "transactionCheckInterval": 1000,
    "transactionTimeOut": 1000,
}


def classpath(version=VERSION):
    """The servers, the remoting client and `mqadmin`."""
    parts = ("broker" if version == OLDEST else "proxy", "namesrv", "tools")
    return jars(*(f"org.apache.rocketmq:rocketmq-{part}:{version}" for part in parts))


def write_log_settings(home):
    """RocketMQ 4 does not start without these files. Later releases ignore them."""
    (Path(home) / "conf").mkdir(parents=True, exist_ok=True)
    for program in ("namesrv", "broker", "tools"):
        (Path(home) / f"conf/logback_{program}.xml").write_text("<configuration/>")


def _properties(path, values):
    path.write_text("".join(f"{key}={value}\n" for key, value in values.items()))


class RocketMq:
    def __init__(self, folder, space, brokers, grpc, java, version):
        self.version = version
        # ACL 1.0 wants a name of over six characters.
        self.username = f"{USERNAME}-admin" if version == OLDEST else USERNAME
        self.folder = folder
        self.namespace = space
        self.client_host, self.host = netns.join(netns.HERE, space)
        self.ports = {name: BROKER_PORT + 10 * index for index, name in enumerate(brokers)}
        self.namesrv = f"{self.host}:{NAMESRV_PORT}"
        self.broker = f"{self.host}:{BROKER_PORT}"
        self.grpc = f"{self.host}:{GRPC_PORT}" if grpc else None
        self.process = None
        self._proxy_mode = {False: "none", True: "local"}.get(grpc, grpc)
        self._java = java
        self._running = contextlib.ExitStack()

    def upstream(self, address):
        """A listener's `upstream`, for `namesrv` or `grpc`."""
        return {"address": address, "username": self.username, "password": PASSWORD}

    def configure(self, acl, settings, proxy_settings):
        folder = self.folder
        write_log_settings(folder)
        _properties(folder / "namesrv.conf", {"listenPort": NAMESRV_PORT})
        switches = {
            "authenticationEnabled": acl is not None,
            "authorizationEnabled": acl == "authorization",
        }
        login = json.dumps({"accessKey": USERNAME, "secretKey": PASSWORD})
        if self.version == OLDEST:
            admin = {"accessKey": self.username, "secretKey": PASSWORD, "admin": True}
            (folder / "conf/acl").mkdir(exist_ok=True)
            (folder / "conf/plain_acl.yml").write_text(json.dumps({"accounts": [admin]}))
        for name, port in self.ports.items():
            broker = {
                "brokerName": name,
                "brokerIP1": self.host,
                "listenPort": port,
                "haListenPort": port + 1,
                "namesrvAddr": self.namesrv,
                "storePathRootDir": folder / name,
                **switches,
                "authenticationMetadataProvider": (
                    f"{_AUTH}.authentication.provider.LocalAuthenticationMetadataProvider"
                ),
                "authorizationMetadataProvider": (
                    f"{_AUTH}.authorization.provider.LocalAuthorizationMetadataProvider"
                ),
                "innerClientAuthenticationCredentials": login,
            }
            _properties(folder / f"{name}.conf", {**broker, **_SMALL_BROKER, **settings})
        proxy = {
            "namesrvAddr": self.namesrv,
            "grpcServerPort": GRPC_PORT,
            "enableTopicMessageTypeCheck": False,
            "rocketMQClusterName": CLUSTER,
            "useEndpointPortFromRequest": True,
            "enableAclRpcHookForClusterMode": acl is not None,
            "enablePrintJstack": False,
            **switches,
            "authenticationMetadataProvider": f"{_PROXY_AUTH}.ProxyAuthenticationMetadataProvider",
            "authorizationMetadataProvider": f"{_PROXY_AUTH}.ProxyAuthorizationMetadataProvider",
            "innerClientAuthenticationCredentials": login,
        }
        (folder / "proxy.json").write_text(json.dumps({**proxy, **proxy_settings}))

    def start(self):
        """Again after `stop`, with the same addresses and the stored messages."""
        log = self.folder / "rocketmq.log"
        log.write_text("")
        argv = [
            *self.namespace.prefix,
            *self._java,
            f"-Duser.home={self.folder}",
            "-Drocketmq.broker.diskSpaceWarningLevelRatio=0.99",
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
            "-cp",
            compiled(classpath(self.version), Path(__file__).with_name("RocketMqServers.java")),
            "RocketMqServers",
            self._proxy_mode,
            *self.ports,
        ]
        server = running(
            argv,
            log,
            lambda: "all servers started" in log.read_text(),
            kill_after=0,  # an orderly stop takes half a minute, and the store survives a kill
            cwd=self.folder,
            env={**os.environ, "ROCKETMQ_HOME": str(self.folder)},
        )
        self.process = self._running.enter_context(server)
        self._wait_for_route(CLUSTER, self.ports)

    def stop(self):
        self._running.close()

    def request(self, code, fields=None, body=b"", port=BROKER_PORT):
        """One remoting request as the super user. Returns the reply's header and body."""
        fields = {"AccessKey": self.username, **{k: str(v) for k, v in (fields or {}).items()}}
        signed = "".join(fields[key] for key in sorted(fields)).encode() + body
        signature = base64.b64encode(hmac.digest(PASSWORD.encode(), signed, "sha1")).decode()
        extra = {**fields, "Signature": signature}
        header = json.dumps({"code": code, "version": 479, "opaque": 1, "extFields": extra})
        frame = struct.pack(">II", 4 + len(header) + len(body), len(header)) + header.encode()
        with socket.create_connection((self.host, port), 60) as sock, sock.makefile("rb") as reply:
            sock.sendall(frame + body)
            size, header_size = struct.unpack(">II", reply.read(8))
            return json.loads(reply.read(header_size)), reply.read(size - 4 - header_size)

    def _tell(self, code, fields, body=None, brokers=None):
        for name in brokers or self.ports:
            data = json.dumps(body).encode() if body else b""
            header, _ = self.request(code, fields, data, self.ports[name])
            assert header["code"] == 0, header

    def _wait_for_route(self, topic, brokers):
        def routed():
            _, route = self.request(105, {"topic": topic}, port=NAMESRV_PORT)
            return all(f'"{name}"'.encode() in route for name in brokers)

        eventually(routed, 60, f"a route to {topic}")

    def create_topic(self, topic, queues=1, kind="NORMAL", brokers=None):
        """`kind` is NORMAL, FIFO, DELAY or TRANSACTION."""
        fields = {
            "topic": topic,
            "defaultTopic": "TBW102",
            "readQueueNums": queues,
            "writeQueueNums": queues,
            "perm": 6,
            "topicFilterType": "SINGLE_TAG",
            "order": "false",
            "attributes": f"+message.type={kind}",
        }
        self._tell(17, fields, brokers=brokers)
        self._wait_for_route(topic, brokers or self.ports)

    def create_group(self, group, **settings):
        self._tell(200, {}, {"groupName": group, **settings})

    def create_user(self, name, password, kind="Normal"):
        user = {"username": name, "password": password, "userType": kind}
        self._tell(3001, {"username": name}, user)

    def create_acl(self, name, entries, kind="Custom"):
        """Each entry has `resource` ("Topic:a*"), `actions`, `decision` and maybe `sourceIps`."""
        subject = {"subject": f"User:{name}"}
        self._tell(
            3006, subject, {**subject, "policies": [{"policyType": kind, "entries": entries}]}
        )

    def stored(self, topic, queues=1, port=BROKER_PORT):
        """How many messages the broker holds in this topic."""
        asked = ({"topic": topic, "queueId": queue} for queue in range(queues))
        replies = (self.request(30, fields, port=port)[0] for fields in asked)
        return sum(int(reply["extFields"]["offset"]) for reply in replies)


@contextlib.contextmanager
def rocketmq(
    folder,
    *,
    grpc=False,
    acl=None,
    brokers=("broker-a",),
    settings=None,
    proxy_settings=None,
    java=(*JAVA, "-Xmx512m"),
    version=VERSION,
):
    """`acl` is None, "authentication", or "authorization" for all of ACL 2.0.

    `settings` go into each broker's file. With `grpc=True` the gRPC proxy runs inside the first
    broker; with `grpc="cluster"` it stands before them all.
    """
    with netns.namespace() as space:
        server = RocketMq(Path(folder).resolve(), space, brokers, grpc, java, version)
        server.configure(acl, settings or {}, proxy_settings or {})
        try:
            server.start()
            yield server
        finally:
            server.stop()
