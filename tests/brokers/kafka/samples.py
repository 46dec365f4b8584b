"""A Kafka cluster's own files, as the importer meets them."""

import json
import re

from mqgate.identity.hashes import ScramVerifier

JAAS = r"""
// The broker's own login, and its users.
KafkaServer {
    org.apache.kafka.common.security.plain.PlainLoginModule required
    username="admin"
    password="admin-secret"
    user_admin="admin-secret"
    user_alice = "a \"quoted\" // word; {x}"
    /* user_gone="retired" */
    user_bob=unquoted;
};
Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required user_zookeeper="not-kafkas";
};
"""

PROPERTIES = r"""
node.id=1
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin;User:CN=broker,O=Shop
allow.everyone.if.no.acl.found=false
listeners=SASL_PLAINTEXT://:9092,OUTSIDE://:9094
listener.security.protocol.map=SASL_PLAINTEXT:SASL_PLAINTEXT,OUTSIDE:SASL_SSL
sasl.enabled.mechanisms=PLAIN
listener.name.outside.plain.sasl.jaas.config=\
    org.apache.kafka.common.security.plain.PlainLoginModule required \
    user_carol="0123" \
    user_dave="${file:/run/secrets:dave}";
"""

ACLS = """\
Current ACLs for resource `ResourcePattern(resourceType=TOPIC, name=orders., patternType=PREFIXED)`:
\t(principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW)
\t(principal=User:alice, host=*, operation=READ, permissionType=ALLOW)
\t(principal=User:bob, host=10.0.0.7, operation=READ, permissionType=ALLOW)

Current ACLs for resource `ResourcePattern(resourceType=TOPIC, name=orders.x, patternType=LITERAL)`:
\t(principal=User:*, host=*, operation=ALL, permissionType=DENY)

Current ACLs for resource `ResourcePattern(resourceType=GROUP, name=a*b, patternType=PREFIXED)`:
\t(principal=User:alice, host=*, operation=READ, permissionType=ALLOW)
\t(principal=Group:staff, host=*, operation=READ, permissionType=ALLOW)

Current ACLs for resource `Cluster:LITERAL:kafka-cluster`:
\tUser:carol has Allow permission for operations: DescribeConfigs from hosts: *
\tUser:carol has Allow permission for operations: IdempotentWrite from hosts: *
"""


def verifier(password, mechanism="SCRAM-SHA-256"):
    """As `password_hash` takes it."""
    return ScramVerifier.derive(mechanism, password.encode(), b"salt").text


def scram_entry(password, mechanism="SCRAM-SHA-256"):
    """As ZooKeeper holds it."""
    _, iterations, salt, stored, server = re.split("[$:]", verifier(password, mechanism))
    return f"salt={salt},stored_key={stored},server_key={server},iterations={iterations}"


ZOOKEEPER_USERS = f"""\
Warning: --zookeeper is deprecated and will be removed in a future version of Kafka.
Use --bootstrap-server instead to specify a broker to connect to.
Configs for user-principal 'CN=a b,O=x+y' are SCRAM-SHA-512={scram_entry("pw", "SCRAM-SHA-512")},\
producer_byte_rate=1024,SCRAM-SHA-256={scram_entry("pw")}
Configs for default user-principal are consumer_byte_rate=2048
"""

ZOOKEEPER_NODES = f"""\
Connecting to localhost:2181
[zk: localhost:2181(CONNECTED) 0] get /config/users/CN%3Da%20b%2CO%3Dx%2By
{{"version":1,"config":{{"SCRAM-SHA-512":"{scram_entry("pw", "SCRAM-SHA-512")}",\
"producer_byte_rate":"1024","SCRAM-SHA-256":"{scram_entry("pw")}"}}}}
/config/users/<default>
{{"version":1,"config":{{"consumer_byte_rate":"2048"}}}}
"""

QUOTAS = """\
Quota configs for the default user-principal are producer_byte_rate=100000.0
Quota configs for user-principal 'alice' are request_percentage=50.5, producer_byte_rate=2.0E7
Quota configs for user-principal 'o'neil' are consumer_byte_rate=9.223372036854776E18
Quota configs for user-principal 'bob', the default client-id are producer_byte_rate=7.0
Quota configs for client-id 'c' are producer_byte_rate=7.0
Quota configs for ip '10.0.0.1' are connection_creation_rate=7.0
SCRAM credential configs for user-principal 'alice' are SCRAM-SHA-256=iterations=4096, \
SCRAM-SHA-512=iterations=4096
"""


def scram_record(name, password):
    _, iterations, salt, stored, server = re.split("[$:]", verifier(password))
    keys = {"salt": salt, "storedKey": stored, "serverKey": server, "iterations": int(iterations)}
    return "USER_SCRAM_CREDENTIAL", {"name": name, "mechanism": 1, **keys}


def acl_record(key, user, topic, permission=3):
    """On reading a literal topic."""
    resource = {"resourceType": 2, "resourceName": topic, "patternType": 3}
    entry = {"principal": f"User:{user}", "host": "*", "operation": 3, "permissionType": permission}
    return "ACCESS_CONTROL_ENTRY", {"id": key, **resource, **entry}


def quota_record(user, rate):
    change = {"key": "producer_byte_rate", "value": rate or 0.0, "remove": rate is None}
    return "CLIENT_QUOTA", {"entity": [{"entityType": "user", "entityName": user}], **change}


def dump(*records, start=0, snapshot=None):
    """What kafka-dump-log.sh prints of a log from `start`, or of a snapshot with that end."""
    payloads = [
        "payload: "
        + json.dumps({"type": f"{kind}_RECORD", "version": 0, "data": data}, separators=",:")
        for kind, data in records
    ]
    lines = ["Dumping a-file", f"Log starting offset: {start}"]
    if snapshot is not None:
        lines[1] = f"Snapshot end offset: {snapshot}, epoch: 1"
        payloads = ['SnapshotHeader {"version":0}', *payloads, 'SnapshotFooter {"version":0}']
    last = start + len(payloads) - 1
    lines.append(f"baseOffset: {start} lastOffset: {last} count: {len(payloads)} isvalid: true")
    for offset, payload in enumerate(payloads, start):
        lines.append(f"| offset: {offset} CreateTime: 1 sequence: -1 headerKeys: [] {payload}")
    return "\n".join(lines) + "\n"


METADATA_LOG = dump(
    scram_record("alice", "old"),
    scram_record("gone", "gone-pw"),
    acl_record("1", "alice", "orders"),
    acl_record("2", "alice", "orders", permission=2),
    quota_record("alice", 5.0),
    ("NO_OP", {}),
    scram_record("alice", "new"),
    ("REMOVE_USER_SCRAM_CREDENTIAL", {"name": "gone", "mechanism": 1}),
    ("REMOVE_ACCESS_CONTROL_ENTRY", {"id": "2"}),
    quota_record("alice", None),
    quota_record(None, 1000.0),
)

STRIMZI = """\
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaUser
metadata:
  name: shop
  namespace: kafka
  creationTimestamp: null
  labels: {strimzi.io/cluster: main}
spec:
  authentication:
    type: scram-sha-512
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: orders., patternType: prefix}
        operations: [Read, Write]
      - resource: {type: topic, name: orders.audit}
        operation: All
        type: deny
      - resource: {type: group, name: "*"}
        operations: [Read]
        host: 10.0.0.1
      - resource: {type: cluster}
        operations: [DescribeConfigs]
  quotas:
    producerByteRate: 1048576
    requestPercentage: 55
---
apiVersion: v1
kind: List
items:
  - apiVersion: kafka.strimzi.io/v1
    kind: KafkaUser
    metadata: {name: billing}
    spec:
      authentication: {type: tls}
      authorization:
        type: simple
        acls:
          - resource: {type: transactionalId, name: billing}
            operations: [Write]
      quotas: {consumerByteRate: 2048}
  - apiVersion: kafka.strimzi.io/v1
    kind: KafkaUser
    metadata: {name: own}
    spec:
      authentication:
        type: scram-sha-512
        password: {valueFrom: {secretKeyRef: {name: chosen, key: word}}}
  - apiVersion: v1
    kind: Secret
    metadata: {name: shop, namespace: elsewhere}
    stringData: {password: another-shops}
  - apiVersion: v1
    kind: Secret
    metadata:
      name: kafka-shop
      namespace: kafka
      labels: {strimzi.io/kind: KafkaUser, app.kubernetes.io/instance: shop}
    data: {password: c2hvcC1wdw==}
  - apiVersion: v1
    kind: Secret
    metadata: {name: chosen}
    stringData: {word: "${0123}"}
---
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata: {name: main}
spec:
  kafka:
    authorization: {type: simple, superUsers: [CN=chief]}
"""

EVERY_KIND_OF_FILE = (
    *(ACLS, JAAS, PROPERTIES),
    *(METADATA_LOG, ZOOKEEPER_USERS, ZOOKEEPER_NODES, QUOTAS, STRIMZI),
)
