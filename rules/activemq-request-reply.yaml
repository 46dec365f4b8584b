# JMS request and reply. Requesters in one subnet send to a service's queue, and get their answers
# on temporary destinations, which only the connection that made one can read or delete.
brokers: activemq
rules:
  - name: send-requests
    groups: requesters
    from: 10.20.0.0/16
    allow: write
    queue: SERVICE.>

  - name: await-replies
    groups: requesters
    from: 10.20.0.0/16
    allow: [create, read, delete]
    temp: "*"

  - name: take-requests
    groups: responders
    allow: [read, create]
    queue: SERVICE.>

  - name: send-replies
    groups: responders
    allow: write
    temp: "*"

tests:
  - {user: shop, groups: [requesters], from: 10.20.1.5, action: write, queue: SERVICE.quote, expect: allow}
  - {user: shop, groups: [requesters], from: 10.21.1.5, action: write, queue: SERVICE.quote, expect: deny}
  - {user: shop, groups: [requesters], from: 10.20.1.5, action: read, queue: SERVICE.quote, expect: deny}
  - {user: shop, groups: [requesters], from: 10.20.1.5, action: create, temp: "ID:shop-1:1:1", expect: allow}
  - {user: shop, groups: [requesters], from: 10.21.1.5, action: create, temp: "ID:shop-1:1:1", expect: deny}
  - {user: shop, groups: [requesters], from: 10.20.1.5, action: write, temp: "ID:other-1:1:1", expect: deny}
  - {user: quotes, groups: [responders], action: read, queue: SERVICE.quote, expect: allow}
  - {user: quotes, groups: [responders], action: write, temp: "ID:shop-1:1:1", expect: allow}
  - {user: quotes, groups: [responders], action: write, queue: SERVICE.quote, expect: deny}
