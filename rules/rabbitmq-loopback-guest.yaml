# As in RabbitMQ itself: guest may do anything in /, but only from the same machine or pod.
# A service mesh or a local load balancer makes every client look local, unless the listener
# takes the PROXY protocol from it.
brokers: rabbitmq
rules:
  - {name: guest, users: guest, allow: all, queue: "*", exchange: "*"}
  - {name: guest-is-local, users: guest, deny: connect, not_from: [127.0.0.0/8, "::1"]}
tests:
  - {user: guest, groups: [], from: 127.0.0.1, action: connect, expect: allow}
  - {user: guest, groups: [], from: "::1", action: write, queue: orders, expect: allow}
  - {user: guest, groups: [], from: 10.1.2.3, action: connect, expect: deny}
