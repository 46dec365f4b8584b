# Kafka Streams with exactly-once, under `group.protocol=classic` or `streams`.
# Put its user in the group `streams`, and set `application.id` to USER.SOMETHING.
brokers: kafka
rules:
  # Adapt these two to the topology's sources and sinks. Create those topics beforehand.
  - {name: streams-input, groups: streams, allow: read, topic: "+.public.>"}
  - {name: streams-output, groups: streams, allow: write, topic: "${user}.public.*"}

  - name: streams-changelogs
    groups: streams
    allow: [create, read, write, describe-configs]
    topic: "${user}.*-changelog"
  # With `delete`, it purges the records that it has read. These topics have no other limit.
  - name: streams-repartitions
    groups: streams
    allow: [create, read, write, delete]
    topic:
      - "${user}.*-repartition"
      # Those of a foreign-key join, with and without a name.
      - "${user}.*-subscription-registration-topic"
      - "${user}.*-subscription-response-topic"
      - "${user}.*-KTABLE-FK-JOIN-SUBSCRIPTION-*-topic"
  - {name: streams-group, groups: streams, allow: read, consumer_group: "${user}.*"}
  - {name: streams-transactions, groups: streams, allow: write, transaction: "${user}.*"}

tests:
  - {user: shop, groups: streams, action: read, topic: web.public.clicks, expect: allow}
  - {user: shop, groups: streams, action: write, topic: web.public.clicks, expect: deny}
  - {user: shop, groups: streams, action: write, topic: shop.public.sums, expect: allow}
  - {user: shop, groups: streams, action: delete, topic: shop.public.sums, expect: deny}
  - {user: shop, groups: streams, action: create, topic: shop.app-sum-changelog, expect: allow}
  - {user: shop, groups: streams, action: delete, topic: shop.app-sum-changelog, expect: deny}
  - {user: shop, groups: streams, action: delete, topic: shop.app-sum-repartition, expect: allow}
  - {user: shop, groups: streams, action: read, topic: web.app-sum-changelog, expect: deny}
  - {user: shop, groups: streams, action: read, consumer_group: shop.app, expect: allow}
  - {user: shop, groups: streams, action: write, transaction: web.app-1, expect: deny}
