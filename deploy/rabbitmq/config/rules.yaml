# A rule names the broker's own queues and exchanges, so it gives the same on every listener.
brokers: rabbitmq
rules:
  - {name: apps, groups: apps, allow: all, queue: ["app.*", "amq.gen-*"], exchange: "app.*"}
  - name: devices
    groups: devices
    allow: [read, write]
    exchange: amq.topic
    routing_key: {mqtt: "devices/${user}/#"}
tests:
  - {user: app, groups: apps, action: write, queue: app.jobs, expect: allow}
  - {user: app, groups: apps, action: write, queue: payroll, expect: deny}
