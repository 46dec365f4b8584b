# The paths hold both in the checkout and in the container.
users: ../secrets/users
rules: rules.yaml
listeners:
  - name: openwire
    protocol: openwire
    listen: 0.0.0.0:61617
    tls: {cert: ../secrets/tls/tls.crt, key: ../secrets/tls/tls.key}
    upstream:
      address: 127.0.0.1:61616
      username: mqgate
      password: {file: ../secrets/account/password}
  - name: stomp
    protocol: stomp
    listen: 0.0.0.0:61612
    tls: {cert: ../secrets/tls/tls.crt, key: ../secrets/tls/tls.key}
    upstream:
      address: 127.0.0.1:61613
      username: mqgate
      password: {file: ../secrets/account/password}
admin:
  listen: 0.0.0.0:9464
  groups: admins
  tls: {cert: ../secrets/tls/tls.crt, key: ../secrets/tls/tls.key}
# These fit the container's memory limit of 1 GiB: 128 MiB for mqgate itself, `memory`, and up to
# 256 KiB for each connection. Raise that limit with them.
limits:
  connections: 2500
  memory: 256MiB
  frame_size: 100MiB # the maxFrameSize of ActiveMQ's stock configuration
