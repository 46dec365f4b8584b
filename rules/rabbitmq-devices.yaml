# A fleet of MQTT devices, each with a user of its own whose name holds no . or /
#   devices/NAME/up/…     from one device, its will included
#   devices/NAME/down/…   to one device
#   fleet/…               to every device
# The groups are `devices`, `backend` and `dashboards`. The same rules hold over AMQP and STOMP,
# where devices/NAME/up is the key devices.NAME.up on amq.topic.
brokers: rabbitmq
vhost: /
rules:
  - name: device-reports
    groups: devices
    allow: write
    exchange: amq.topic
    routing_key: {mqtt: "devices/${user}/up/#"}
  - name: device-listens
    groups: devices
    allow: read
    exchange: amq.topic
    routing_key: [{mqtt: "devices/${user}/down/#"}, {mqtt: "fleet/#"}]
  - name: watch-reports
    groups: [backend, dashboards]
    allow: read
    exchange: amq.topic
    routing_key: {mqtt: "devices/+/up/#"}
  - name: backend-commands
    groups: backend
    allow: write
    exchange: amq.topic
    routing_key: [{mqtt: "devices/+/down/#"}, {mqtt: "fleet/#"}]
  # For a back end that shares the reports among its workers, over AMQP.
  - {name: backend-queues, groups: backend, allow: [create, bind, read], queue: "backend.*"}
  # For a page that speaks STOMP. MQTT needs no such rule.
  - name: dashboard-subscriptions
    groups: dashboards
    allow: [create, bind, read]
    queue: "stomp-subscription-*"
    declarer_only: true
tests:
  - {user: pump, groups: devices, action: write, exchange: amq.topic, routing_key: {mqtt: "devices/pump/up/a"}, expect: allow}
  - {user: pump, groups: devices, action: write, exchange: amq.topic, routing_key: {mqtt: "devices/fan/up/a"}, expect: deny}
  - {user: pump, groups: devices, action: read, exchange: amq.topic, routing_key: {mqtt: "devices/pump/down/a"}, expect: allow}
  - {user: pump, groups: devices, action: read, exchange: amq.topic, routing_key: {mqtt: "devices/fan/down/a"}, expect: deny}
  - {user: pump, groups: devices, action: write, exchange: amq.topic, routing_key: {mqtt: "fleet/a"}, expect: deny}
  - {user: pump.up, groups: devices, action: write, exchange: amq.topic, routing_key: {mqtt: "devices/pump/up/up"}, expect: deny}
  - {user: office, groups: backend, action: write, exchange: amq.topic, routing_key: {mqtt: "devices/pump/down/a"}, expect: allow}
  - {user: office, groups: backend, action: write, exchange: amq.topic, routing_key: {mqtt: "devices/pump/up/a"}, expect: deny}
  - {user: screen, groups: dashboards, action: read, exchange: amq.topic, routing_key: {mqtt: "devices/+/up/#"}, expect: allow}
  - {user: screen, groups: dashboards, action: write, exchange: amq.topic, routing_key: {mqtt: "devices/pump/down/a"}, expect: deny}
