# Kafka Connect in distributed mode, with exactly-once sources or without.
# Put the workers' user in the group `connect-workers`. It can read every connector's settings,
# passwords included, so give connectors users of their own, in `connect-sources` or
# `connect-sinks`. Name a connector USER.SOMETHING, and give it that login as `sasl.jaas.config`
# under `producer.override.`, `consumer.override.` and `admin.override.`.
brokers: kafka
rules:
  # Adapt these names to the workers' `*.storage.topic`, and `connect-cluster` to their `group.id`.
  - name: connect-storage
    groups: connect-workers
    allow: [create, read, write, describe-configs]
    topic: [connect-configs, connect-offsets, connect-status]
  - {name: connect-group, groups: connect-workers, allow: read, consumer_group: connect-cluster}
  - name: connect-leader
    groups: connect-workers
    allow: write
    transaction: connect-cluster-connect-cluster  # connect-cluster-GROUP

  # Adapt this to the topics that a source fills.
  - {name: source-topics, groups: connect-sources, allow: [create, write], topic: "${user}.*"}
  # For exactly-once. Set the connector's `offsets.storage.topic` to USER.connect-offsets.
  - name: source-offsets
    groups: connect-sources
    allow: [create, read, write, describe-configs]
    topic: "${user}.connect-offsets"
  - name: source-transactions
    groups: connect-sources
    allow: write
    transaction: "connect-cluster-${user}.*"  # GROUP-CONNECTOR-TASK

  # Adapt this to the topics that a sink reads.
  - {name: sink-topics, groups: connect-sinks, allow: read, topic: "+.public.>"}
  - {name: sink-group, groups: connect-sinks, allow: read, consumer_group: "connect-${user}.*"}
  - name: sink-dead-letters
    groups: connect-sinks
    allow: [create, write]
    topic: "${user}.dead-letters"

tests:
  - {user: worker, groups: connect-workers, action: write, topic: connect-configs, expect: allow}
  - {user: worker, groups: connect-workers, action: delete, topic: connect-configs, expect: deny}
  - {user: worker, groups: connect-workers, action: read, topic: crm.public.leads, expect: deny}
  - {user: crm, groups: connect-sources, action: write, topic: crm.public.leads, expect: allow}
  - {user: crm, groups: connect-sources, action: write, topic: connect-offsets, expect: deny}
  - {user: crm, groups: connect-sources, action: read, topic: connect-configs, expect: deny}
  - {user: lake, groups: connect-sinks, action: read, topic: crm.public.leads, expect: allow}
  - {user: lake, groups: connect-sinks, action: write, topic: crm.public.leads, expect: deny}
  - {user: lake, groups: connect-sinks, action: read, consumer_group: connect-lake.s3, expect: allow}
  - {user: lake, groups: connect-sinks, action: read, consumer_group: connect-cluster, expect: deny}
