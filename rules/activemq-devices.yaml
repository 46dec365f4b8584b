# A fleet of MQTT devices, each with a user of its own whose name holds no . or /
#   devices/NAME/up/…     from one device, its will included
#   devices/NAME/down/…   to one device
#   fleet/…               to every device
# The groups are `devices`, `backend` and `dashboards`. The same rules hold over OpenWire and STOMP,
# where devices/NAME/up is the topic devices.NAME.up.
# The first use of a topic creates it. A dashboard may not, so it subscribes with a wildcard.
brokers: activemq
rules:
  - name: device-reports
    groups: devices
    allow: [write, create]
    topic: {mqtt: "devices/${user}/up/#"}
  - name: device-listens
    groups: devices
    allow: [read, create]
    topic: [{mqtt: "devices/${user}/down/#"}, {mqtt: "fleet/#"}]
  - {name: backend-watches, groups: backend, allow: [read, create], topic: {mqtt: "devices/+/up/#"}}
  - name: backend-commands
    groups: backend
    allow: [write, create]
    topic: [{mqtt: "devices/+/down/#"}, {mqtt: "fleet/#"}]
  - {name: dashboard-watches, groups: dashboards, allow: read, topic: {mqtt: "devices/+/up/#"}}
tests:
  - {user: pump, groups: devices, action: write, topic: {mqtt: "devices/pump/up/a"}, expect: allow}
  - {user: pump, groups: devices, action: write, topic: {mqtt: "devices/fan/up/a"}, expect: deny}
  - {user: pump, groups: devices, action: read, topic: {mqtt: "devices/pump/down/a"}, expect: allow}
  - {user: pump, groups: devices, action: read, topic: {mqtt: "devices/fan/down/a"}, expect: deny}
  - {user: pump, groups: devices, action: write, topic: {mqtt: "fleet/a"}, expect: deny}
  - {user: pump.up, groups: devices, action: write, topic: {mqtt: "devices/pump/up/up"}, expect: deny}
  - {user: office, groups: backend, action: write, topic: {mqtt: "devices/pump/down/a"}, expect: allow}
  - {user: office, groups: backend, action: write, topic: {mqtt: "devices/pump/up/a"}, expect: deny}
  - {user: screen, groups: dashboards, action: read, topic: {mqtt: "devices/+/up/#"}, expect: allow}
  - {user: screen, groups: dashboards, action: write, topic: {mqtt: "devices/pump/down/a"}, expect: deny}
