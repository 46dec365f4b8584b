# Each user has a queue that anyone may send to, through the default exchange, and that only
# they may read. A sender that sets user_id can set only its own name, so the reader can trust it.
brokers: rabbitmq
vhost: /
rules:
  - {name: own-inbox, users: "*", allow: [create, read, purge, delete], queue: "inbox.${user}"}
  - {name: send, users: "*", allow: write, queue: ["inbox.*", "amq.rabbitmq.reply-to.*"]}
tests:
  - {user: alice, groups: [], action: read, queue: inbox.alice, expect: allow}
  - {user: alice, groups: [], action: write, queue: inbox.bob, expect: allow}
  - {user: alice, groups: [], action: read, queue: inbox.bob, expect: deny}
  - {user: alice, groups: [], action: read, queue: inbox.alice.smith, expect: deny}
  - {user: alice, groups: [], action: create, queue: inbox.bob, expect: deny}
