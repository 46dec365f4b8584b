# Each team owns the queues and exchanges that begin with its name, and its own keys on
# amq.topic. Any team may listen to another's public events. Copy the first two rules per team.
brokers: rabbitmq
vhost: /
rules:
  - {name: orders-own, groups: orders, allow: all, queue: "orders.*", exchange: "orders.*"}
  - {name: orders-keys, groups: orders, allow: [read, write], exchange: amq.topic, routing_key: "orders.>"}

  - {name: billing-own, groups: billing, allow: all, queue: "billing.*", exchange: "billing.*"}
  - {name: billing-keys, groups: billing, allow: [read, write], exchange: amq.topic, routing_key: "billing.>"}

  - name: public-events
    groups: [orders, billing]
    allow: read
    exchange: amq.topic
    routing_key: "+.public.>"
  # The broker makes up these names, and tells only the client that asked.
  - name: nameless-queues
    groups: [orders, billing]
    allow: [create, bind, read, delete]
    queue: "amq.gen-*"
tests:
  - {user: ann, groups: orders, action: create, queue: orders.new, expect: allow}
  - {user: ann, groups: orders, action: read, queue: billing.invoices, expect: deny}
  - {user: ann, groups: orders, action: write, exchange: amq.topic, routing_key: orders.paid, expect: allow}
  - {user: ann, groups: orders, action: write, exchange: amq.topic, routing_key: billing.public.paid, expect: deny}
  - {user: ann, groups: orders, action: read, exchange: amq.topic, routing_key: "billing.public.#", expect: allow}
  - {user: ann, groups: orders, action: read, exchange: amq.topic, routing_key: "#", expect: deny}
