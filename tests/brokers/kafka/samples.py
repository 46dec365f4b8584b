"""A Kafka cluster's own files, as the importer meets them."""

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
