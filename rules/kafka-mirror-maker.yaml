# MirrorMaker 2, from the cluster `primary` to `backup`. Replace those two with your aliases.
# Use this file in front of both. Put MirrorMaker's user in the group `mirror-source` at the one,
# and in `mirror-target` at the other. Where one mqgate fronts both, give it two users.
brokers: kafka
rules:
  # Adapt this to `topics`. MirrorMaker mirrors only those that it may see.
  - name: mirrored-topics
    groups: mirror-source
    allow: [read, describe-configs]
    topic: "*"
  # It reads the groups' offsets for checkpoints, and the ACLs.
  - name: mirrored-groups-and-acls
    groups: mirror-source
    allow: describe
    consumer_group: "*"
    cluster: "*"
  - name: offset-syncs
    groups: mirror-source
    allow: [create, read, write]
    topic: mm2-offset-syncs.backup.internal

  # `alter` adds partitions.
  - name: remote-topics
    groups: mirror-target
    allow: [create, write, alter, alter-configs]
    topic: "primary.*"
  - {name: checkpoints, groups: mirror-target, allow: read, topic: primary.checkpoints.internal}

  # A worker runs in each cluster. The one in the source only sends heartbeats.
  - name: heartbeats
    groups: [mirror-source, mirror-target]
    allow: [create, write]
    topic: heartbeats
  - name: source-storage
    groups: mirror-source
    allow: [create, read, write, describe-configs]
    topic: [mm2-configs.backup.internal, mm2-offsets.backup.internal, mm2-status.backup.internal]
  - name: target-storage
    groups: mirror-target
    allow: [create, read, write, describe-configs]
    topic: [mm2-configs.primary.internal, mm2-offsets.primary.internal, mm2-status.primary.internal]
  - {name: source-worker, groups: mirror-source, allow: read, consumer_group: backup-mm2}
  - {name: target-worker, groups: mirror-target, allow: read, consumer_group: primary-mm2}

  # For `sync.group.offsets.enabled=true`, also put the target's user in `mirror-offsets`.
  # Adapt this to `groups`.
  - name: sync-offsets
    groups: mirror-offsets
    allow: read
    topic: "primary.*"
    consumer_group: "*"
  # To copy ACLs, also put it in `mirror-acls`, which may change all of the broker's ACLs and SCRAM
  # users. The target's listener needs `login: client`, since mqgate's own rules are not changed
  # this way. Otherwise set `sync.topic.acls.enabled=false`.
  - {name: sync-acls, groups: mirror-acls, allow: alter, cluster: "*"}

tests:
  - {user: mm, groups: mirror-source, action: read, topic: orders, expect: allow}
  - {user: mm, groups: mirror-source, action: write, topic: orders, expect: deny}
  - {user: mm, groups: mirror-source, action: read, topic: __consumer_offsets, expect: deny}
  - {user: mm, groups: mirror-source, action: describe, consumer_group: billing, expect: allow}
  - {user: mm, groups: mirror-source, action: read, consumer_group: billing, expect: deny}
  - {user: mm, groups: mirror-source, action: alter, cluster: "*", expect: deny}
  - {user: mm, groups: mirror-target, action: write, topic: primary.orders, expect: allow}
  - {user: mm, groups: mirror-target, action: delete, topic: primary.orders, expect: deny}
  - {user: mm, groups: mirror-target, action: write, topic: orders, expect: deny}
  - {user: mm, groups: mirror-target, action: alter, cluster: "*", expect: deny}
  - {user: mm, groups: mirror-offsets, action: read, consumer_group: billing, expect: allow}
  - {user: mm, groups: mirror-acls, action: alter, cluster: "*", expect: allow}
