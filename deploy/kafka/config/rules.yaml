brokers: kafka
rules:
  - name: apps
    groups: apps
    allow: [read, write, create]
    topic: "app.*"
    consumer_group: "app.*"
    transaction: "app.*"
tests:
  - {user: app, groups: apps, action: write, topic: app.jobs, expect: allow}
  - {user: app, groups: apps, action: write, topic: payroll, expect: deny}
