"""What `mqgate init` writes and prints for RocketMQ."""

from mqgate.spec import Starter

STARTER = Starter(
    allows="""\
  # Create, produce to and consume from topics whose names start with "app-". A consumer also
  # needs `read` on its group, and a transactional producer `write` on its transaction.
  - name: apps
    groups: apps
    allow: [read, write, create]
    topic: "app-*"
    consumer_group: "app-*"
    transaction: "app-*"
""",
    kind="topic",
    allowed_name="app-orders",
    secret_name="app-secret",
    acl_files="users.txt acls.txt",
)
CLUSTER_SETTINGS = "    # broker_ports: 9100-9199  # for a cluster: each broker gets one of these\n"
