brokers: rabbitmq
rules:
  - {name: apps, groups: apps, allow: all, queue: ["app.*", "amq.gen-*"], exchange: "app.*"}
tests:
  - {user: app, groups: apps, action: write, queue: app.jobs, expect: allow}
  - {user: app, groups: apps, action: write, queue: payroll, expect: deny}
