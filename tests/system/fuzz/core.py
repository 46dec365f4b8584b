"""The files, the rules' patterns and the PROXY header."""

import contextlib

from mqgate.config.document import Document
from mqgate.config.rules_file import read_rules
from mqgate.config.settings import Settings
from mqgate.config.users_file import read_users
from mqgate.diagnostics import ConfigError
from mqgate.errors import ProtocolError
from mqgate.policy import Policy, Request, Subject, Wildcard
from mqgate.transport.proxy_protocol import header_size, parse_header

ALICE = Subject("alice", frozenset({"ops"}), None, "rabbit", "rabbitmq")


def settings(data):
    with contextlib.suppress(ConfigError):
        document = Document.parse("mqgate.yaml", data)
        document.validate(Settings, document.data)


def users(data):
    with contextlib.suppress(ConfigError):
        read_users(Document.parse("users.yaml", data))


def rules(data):
    with contextlib.suppress(ConfigError):
        policy = Policy(read_rules(Document.parse("rules.yaml", data)).rules)
        for name in ("orders.eu", "", Wildcard.read("orders.#", one="*", many="#")):
            policy.decide(ALICE, Request("read", "queue", name, "/", name))


def proxy_header(data):
    with contextlib.suppress(ProtocolError):
        size = header_size(data)
        if size is not None and size <= len(data):
            parse_header(data[:size])


TARGETS = {"settings": settings, "users": users, "rules": rules, "proxy_header": proxy_header}
SEEDS = {
    "settings": [
        b"users: u\nrules: [r]\nlimits: {login_time: 5s, frame_size: 1MiB}\nlisteners:\n"
        b"- {name: k, protocol: kafka, listen: '[::1]:9092', allow_from: 10.0.0.0/8,\n"
        b"   upstream: {address: 'b:1', username: u, password: p}, broker_ports: 9100-9199,\n"
        b"   advertise: 'mq:1', mechanisms: [plain]}\n"
    ],
    "users": [
        b"users:\n  alice: {password: [a, {env: X}], groups: ops, from: '::1', super: no}\n"
        b"  bob: {password_hash: 'rabbitmq-md5$AAAAAAAAAAAAAAAAAAAAAAAAAAA='}\n"
    ],
    "rules": [
        b"vhost: /\nrules:\n- {groups: ops, allow: [read], queue: ['orders.+', {regex: 'a[b-c]+'}],"
        b" routing_key: '${user}.>', priority: 1}\n- {users: '*', deny: all, resource: '*x'}\n"
        b"tests:\n- {user: a, action: read, queue: q, from: 10.0.0.1, expect: deny}\n"
    ],
    "proxy_header": [
        b"PROXY TCP4 10.0.0.1 10.0.0.2 50000 5672\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + bytes(range(12)),
    ],
}
