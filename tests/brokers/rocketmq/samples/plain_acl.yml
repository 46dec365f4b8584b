globalWhiteRemoteAddresses:
  - 10.9.0.*
accounts:
  - accessKey: billing
    secretKey: 01234567
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: PUB
    defaultGroupPerm: DENY
    topicPerms:
      - ledger=DENY
      - orders=SUB
      - invoices=PUB|SUB
    groupPerms:
      - billers=SUB
  - accessKey: operator
    secretKey: operator-secret
    whiteRemoteAddress: 10.2.0.1-50
    admin: true
