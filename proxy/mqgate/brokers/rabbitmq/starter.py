"""What `mqgate init` writes and prints for RabbitMQ."""

from mqgate.spec import Starter

STARTER = Starter(
    allows="""\
  # Declare, fill and drain queues and exchanges whose names start with "app.", in the vhost /.
  # Publishing to the default exchange needs `write` on the queue that the routing key names.
  - name: apps
    groups: apps
    allow: [read, write, create, bind]
    queue: "app.*"
    exchange: "app.*"
""",
    kind="queue",
    allowed_name="app.orders",
    secret_name="app.secret",
    acl_files="definitions.json rabbitmq.conf",
    account_commands=(
        "rabbitmqctl add_user {account} < {password_file}",
        "rabbitmqctl set_permissions {account} '.*' '.*' '.*'",
        "rabbitmqctl set_user_tags {account} impersonator",
    ),
)
