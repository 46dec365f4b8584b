# For lag exporters, dashboards and Kafka's own tools. Members of `monitors` see offsets, settings
# and every kind of group. They can read no record, and change nothing.
brokers: kafka
rules:
  # A group's description is hidden if one of its topics is, so narrow these two together.
  - name: monitor-topics-and-groups
    groups: monitors
    allow: [describe, describe-configs]
    topic: "*"
    consumer_group: "*"
  - {name: monitor-transactions, groups: monitors, allow: describe, transaction: "*"}
  # Brokers' settings and disks. It also shows the rules as ACLs, users' names and quotas.
  - {name: monitor-cluster, groups: monitors, allow: [describe, describe-configs], cluster: "*"}

tests:
  - {user: mona, groups: monitors, action: describe, topic: orders, expect: allow}
  - {user: mona, groups: monitors, action: describe, consumer_group: billing, expect: allow}
  - {user: mona, groups: monitors, action: describe-configs, cluster: "*", expect: allow}
  - {user: mona, groups: monitors, action: read, topic: orders, expect: deny}
  - {user: mona, groups: monitors, action: write, topic: orders, expect: deny}
  - {user: mona, groups: monitors, action: create, topic: scratch, expect: deny}
  - {user: mona, groups: monitors, action: alter-configs, topic: orders, expect: deny}
  - {user: mona, groups: monitors, action: read, consumer_group: billing, expect: deny}
  - {user: mona, groups: monitors, action: write, transaction: orders.0, expect: deny}
  - {user: mona, groups: monitors, action: alter, cluster: "*", expect: deny}
