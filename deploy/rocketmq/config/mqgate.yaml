# The paths hold both in the checkout and in the container.
users: ../secrets/users
rules: rules.yaml
listeners:
  - name: remoting
    protocol: rocketmq
    listen: 0.0.0.0:9876
    tls: {cert: ../secrets/tls/tls.crt, key: ../secrets/tls/tls.key}
    upstream:
      address: 127.0.0.1:9877
      username: mqgate
      password: {file: ../secrets/account/password}
  - name: grpc
    protocol: rocketmq-grpc
    listen: 0.0.0.0:8443
    tls: {cert: ../secrets/tls/tls.crt, key: ../secrets/tls/tls.key}
    upstream:
      address: 127.0.0.1:8081
      username: mqgate
      password: {file: ../secrets/account/password}
admin:
  listen: 0.0.0.0:9464
  groups: admins
  tls: {cert: ../secrets/tls/tls.crt, key: ../secrets/tls/tls.key}
# These fit the container's memory limit of 1 GiB: 128 MiB for mqgate itself, `memory`, and up to
# 256 KiB for each connection. Raise that limit with them.
limits:
  connections: 3000
  memory: 128MiB
  frame_size: 32MiB # twice RocketMQ's largest remoting frame
