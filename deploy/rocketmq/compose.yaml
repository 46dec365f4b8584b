# Run deploy/make-secrets on this folder first.
services:
  rocketmq:
    image: apache/rocketmq:5.5.1
    command: [bash, /etc/broker/config/start.sh, broker]
    depends_on:
      own-data: {condition: service_completed_successfully}
    restart: unless-stopped
    stop_grace_period: 60s
    ports: # mqgate's, which shares this container's network
      - "9876:9876"
      - "127.0.0.1:9464:9464"
    volumes:
      - data:/data
      - ./broker:/etc/broker/config:ro
      - ./secrets/broker:/etc/broker/secrets:ro

  namesrv:
    image: apache/rocketmq:5.5.1
    command: [bash, /etc/broker/config/start.sh, namesrv]
    network_mode: service:rocketmq
    restart: unless-stopped
    volumes:
      - ./broker:/etc/broker/config:ro

  # A new volume belongs to root, and the broker runs as another user.
  own-data:
    image: apache/rocketmq:5.5.1
    user: root
    entrypoint: [chown, "3000:3000", /data]
    network_mode: none
    volumes:
      - data:/data

  mqgate:
    image: mqgate:0.2.0
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [run, /etc/mqgate/config/single.yaml]
    network_mode: service:rocketmq
    depends_on: [rocketmq] # so it also stops first, and drains while the broker is up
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
