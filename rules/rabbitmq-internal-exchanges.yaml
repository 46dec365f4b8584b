# Once tracing, the log exchange or the event plug-in is on, whoever can bind to these exchanges
# sees every message in the vhost, the broker's log, or every connection. `exchange: "*"` grants
# that. Add this file beside any others: a deny with no priority is final, in every vhost.
brokers: rabbitmq
rules:
  - name: internal-exchanges
    users: "*"
    deny: all
    exchange: [amq.rabbitmq.trace, amq.rabbitmq.log, amq.rabbitmq.event]
tests:
  - {user: alice, groups: [], action: read, exchange: amq.rabbitmq.trace, routing_key: "#", expect: deny}
  - {user: alice, groups: [], vhost: shop, action: read, exchange: amq.rabbitmq.log, expect: deny}
