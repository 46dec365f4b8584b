# yaml-language-server: $schema=.schemas/settings.schema.json
# Paths start at this file. A running mqgate takes up changes to any of these files by itself.
users: users.yaml
rules: rules.yaml
listeners:
  - name: amqp
    protocol: amqp
    listen: "127.0.0.1:5673"  # what clients dial
    upstream:
      address: "127.0.0.1:5672"  # the broker
      # mqgate's own account there, if the broker asks for a login.
      username: mqgate
      password: {file: broker-password}
    # Listening beyond loopback needs one of these two.
    # tls: {cert: tls.crt, key: tls.key}
    # plaintext: true
    # mode: observe  # log what the rules would deny, and let it through
    # allow_from: [10.0.0.0/8]
# admin: {listen: "127.0.0.1:9464", groups: [ops]}  # health, metrics and the admin page
