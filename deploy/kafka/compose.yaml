# Run deploy/make-secrets on this folder first.
services:
  kafka:
    image: apache/kafka:4.4.0
    hostname: kafka-0
    extra_hosts: ["kafka-0.local:127.0.0.1"]
    command: [bash, /etc/broker/config/start.sh]
    environment:
      NODES: "1"
      DOMAIN: local
      PEER_ADDRESS: 127.0.0.1 # there are no other brokers
      KAFKA_HEAP_OPTS: -Xmx512m
    restart: unless-stopped
    stop_grace_period: 60s
    ports: # mqgate's, which shares this container's network
      - "9092:9092"
      - "127.0.0.1:9464:9464"
    volumes:
      - data:/var/lib/kafka/data
      - ./broker:/etc/broker/config:ro
      - ./secrets/broker:/etc/broker/secrets:ro

  mqgate:
    image: mqgate:0.2.0
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [run, /etc/mqgate/config/single.yaml]
    network_mode: service:kafka
    depends_on: [kafka] # so it also stops first, and drains while the broker is up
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
