# yaml-language-server: $schema=.schemas/rules.schema.json
# What no rule allows is denied. The order of the rules does not matter.
rules:
  # Declare, fill and drain queues and exchanges whose names start with "app.", in the vhost /.
  # Publishing to the default exchange needs `write` on the queue that the routing key names.
  - name: apps
    groups: apps
    allow: [read, write, create, bind]
    queue: "app.*"
    exchange: "app.*"
  # A deny wins over every allow.
  - {name: secrets, users: "*", deny: all, queue: app.secret}
  - {name: no-contractors, groups: contractors, deny: read, queue: "app.pay.*"}
  - groups: apps
    allow: [read, write]
    exchange: amq.topic
    routing_key: "app.>"
    vhost: [/, shop]
  - groups: "cn=ops,dc=example"
    allow: read
    queue: {regex: "audit-[0-9]+"}
    from: "10.0.0.0/8"
    not_from: "10.9.0.0/16"
    priority: 5
  - {users: "*", allow: all, queue: "inbox.${user}.*"}
  - {users: guest, deny: connect, not_from: "127.0.0.1"}

# `mqgate check` runs these. With `groups` given, the user need not exist.
tests:
  - {user: someone, groups: apps, action: write, queue: app.orders, expect: allow}
  - {user: someone, groups: apps, action: read, queue: app.secret, expect: deny}
  - {user: someone, groups: apps, action: read, queue: payroll, expect: deny}
