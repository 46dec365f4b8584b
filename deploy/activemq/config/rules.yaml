# A rule names the broker's own queues and topics, so it gives the same on every listener.
brokers: activemq
rules:
  - {name: apps, groups: apps, allow: all, queue: "app.>", topic: "app.>", temp: "*"}
  - {name: devices, groups: devices, allow: [read, write, create], topic: {mqtt: "devices/${user}/#"}}
tests:
  - {user: app, groups: apps, action: write, queue: app.jobs, expect: allow}
  - {user: app, groups: apps, action: write, queue: payroll, expect: deny}
