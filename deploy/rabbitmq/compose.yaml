# Run deploy/make-secrets on this folder first.
services:
  rabbitmq:
    image: rabbitmq:4.1
    command: [rabbitmq-server]
    environment:
      RABBITMQ_NODENAME: rabbit@localhost
      ERL_EPMD_ADDRESS: 127.0.0.1
      RABBITMQ_ENABLED_PLUGINS_FILE: /tmp/enabled_plugins
      RABBITMQ_LOG_BASE: /tmp
    restart: unless-stopped
    stop_grace_period: 60s
    ports: # mqgate's, which shares this container's network
      - "5671:5671"
      - "127.0.0.1:9464:9464"
    volumes:
      - data:/var/lib/rabbitmq
      - ./broker/rabbitmq.conf:/etc/rabbitmq/conf.d/rabbitmq.conf:ro
      - ./secrets/broker/account.conf:/etc/rabbitmq/conf.d/account.conf:ro

  mqgate:
    image: mqgate:0.2.0
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    network_mode: service:rabbitmq
    depends_on: [rabbitmq] # so it also stops first, and drains while the broker is up
    restart: unless-stopped
    stop_grace_period: 30s
    mem_limit: 1g # see `limits` in mqgate's settings
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes: # folders, since a mounted file does not follow an editor's rename
      - ./config:/etc/mqgate/config:ro
      - ./secrets/users:/etc/mqgate/secrets/users:ro
      - ./secrets/tls:/etc/mqgate/secrets/tls:ro
      - ./secrets/account:/etc/mqgate/secrets/account:ro

volumes:
  data:
