"""What the core knows about the toy broker."""

from mqgate.spec import BrokerSpec, ProtocolSpec, Starter

SPEC = BrokerSpec(
    name="toy",
    kinds=("queue",),
    protocols={
        "line": ProtocolSpec(
            frontend="tests.support.toy.frontend:LineFrontend",
            broker_port=7070,
            listen_port=7170,
            relayed_mechanisms=("PLAIN",),
            has_accounts=True,
        ),
    },
    starter=Starter(
        allows='  - {name: apps, groups: apps, allow: [read, write], queue: "app.*"}\n',
        kind="queue",
        allowed_name="app.orders",
        secret_name="app.secret",
        account_commands=("toyctl add-user {account} < {password_file}",),
    ),
    loopback_users=("guest",),
    generated_prefixes=("toy.reply.",),
    bypass_ports={"console port": 7071},
)
