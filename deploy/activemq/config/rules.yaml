brokers: activemq
rules:
  - {name: apps, groups: apps, allow: all, queue: "app.>", topic: "app.>", temp: "*"}
tests:
  - {user: app, groups: apps, action: write, queue: app.jobs, expect: allow}
  - {user: app, groups: apps, action: write, queue: payroll, expect: deny}
