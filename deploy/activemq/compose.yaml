# Run deploy/make-secrets on this folder first.
services:
  activemq:
    image: apache/activemq-classic:6.1.7
    command:
      - java
      - -Xmx512m
      - -Dactivemq.data=/data
      - -jar
      - /opt/apache-activemq/bin/activemq.jar
      - start
      - xbean:file:/etc/broker/config/activemq.xml
    restart: unless-stopped
    stop_grace_period: 60s
    ports: # mqgate's, which shares this container's network
      - "61617:61617"
      - "61612:61612"
      - "127.0.0.1:9464:9464"
    volumes:
      - data:/data
      - ./broker:/etc/broker/config:ro
      - ./secrets/broker:/etc/broker/secrets:ro

  mqgate:
    image: mqgate:0.2.0
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    network_mode: service:activemq
    depends_on: [activemq] # so it also stops first, and drains while the broker is up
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
