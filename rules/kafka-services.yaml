# A Kafka shared by several services. Each owns the names that begin with its own.
# Put users in the groups `services`, `analysts` and `operators`.
brokers: kafka
rules:
  - name: own-topics
    groups: services
    allow: [read, write, create, describe-configs]
    topic: "${user}.*"
  # Kafka Streams deletes the records that it has read from its repartition topics, which have no
  # other limit. Its `application.id` must be SERVICE.SOMETHING.
  - name: streams-purging
    groups: services
    allow: delete
    topic:
      - "${user}.*-repartition"
      # Those of a foreign-key join, with and without a name.
      - "${user}.*-subscription-registration-topic"
      - "${user}.*-subscription-response-topic"
      - "${user}.*-KTABLE-FK-JOIN-SUBSCRIPTION-*-topic"
  - name: own-groups
    groups: [services, analysts]
    allow: read
    consumer_group: "${user}.*"
  - name: own-transactions
    groups: services
    allow: write
    transaction: "${user}.*"

  # What a service publishes as SERVICE.public.…, the others may read.
  - name: public-topics
    groups: [services, analysts]
    allow: read
    topic: "+.public.>"

  # Operators manage topics and groups, and cannot read or write records.
  - name: operate
    groups: operators
    allow: [create, delete, alter, alter-configs]
    topic: "*"
    consumer_group: "*"
  - name: inspect-cluster
    groups: operators
    allow: [describe, describe-configs]
    cluster: "*"

tests:
  - {user: orders, groups: services, action: write, topic: orders.created, expect: allow}
  - {user: orders, groups: services, action: write, transaction: orders.0, expect: allow}
  - {user: shop, groups: services, action: delete, topic: shop.app-sum-repartition, expect: allow}
  - {user: orders, groups: services, action: delete, topic: shop.app-sum-repartition, expect: deny}
  - {user: orders, groups: services, action: delete, topic: orders.created, expect: deny}
  - {user: billing, groups: services, action: read, topic: orders.created, expect: deny}
  - {user: billing, groups: services, action: read, topic: orders.public.paid, expect: allow}
  - {user: billing, groups: services, action: write, topic: orders.public.paid, expect: deny}
  - {user: billing, groups: services, action: read, consumer_group: orders.main, expect: deny}
  - {user: ann, groups: analysts, action: read, consumer_group: ann.notebook, expect: allow}
  - {user: ann, groups: analysts, action: create, topic: ann.scratch, expect: deny}
  - {user: olga, groups: operators, action: delete, topic: orders.created, expect: allow}
  - {user: olga, groups: operators, action: read, topic: orders.created, expect: deny}
  - {user: olga, groups: operators, action: delete, topic: __consumer_offsets, expect: deny}
