# yaml-language-server: $schema=.schemas/users.schema.json
# Add more with `mqgate user add NAME`.
users:
  app:
    password_hash:
      - "SCRAM-SHA-256$4096:jFG+19kKHXth7bx9hdbRmQ==$R/Rnjbu4txqe+Qy8vsHURwYo/XNlZ/4xxY59Tkm92vg=:LwHA4eXKT7cY4Xw4h68qIRXCsFrIOIp5KUwY3FU/Ibs="
      - "SCRAM-SHA-512$4096:p7Ryu/wGCL3UfNiOhKKzjQ==$v7pNK2Jj1gI+HOPnJD7pZy2zZcVEj8fPweQ44Fun8VVzHixCFAFvwhJxyKo22URIQrNsW2wy/yEG3Wqgms6uwQ==:w8w7n4DlIHVZWTcR/UPIT/NOYyKMoRV3OTA7HFYsgiSw2I6hClZ0oo+y8POqnVkuK9Y5n8Zlj2mP4iuloBIOoQ=="
    groups: [apps]
  billing:
    password_hash:
      - "SCRAM-SHA-256$4096:2fX9+YqOioVFHi1L1pFitg==$tOV49K8FCwDRHqrc8x1xciIPJqZRVakf0bX4CChM+rU=:Dt9l5zRpHvG3rvBv7BELBNbdegL+rReFTLTWHVTOx2U="
      - "SCRAM-SHA-512$4096:7X18QwBMppZlVpeRb7XOeg==$oOSLvGQCvJeUc7cEeBcOs5VeZLVuj4MSq1LC7a7wwb9pxrGkjxVud9UJpJGoB8M9PdVC3mZqeu3EtjkG4ZbPQQ==:H7cqwQ/iDSbOLW+hf9VzVsciVPGaCa1cGnkPXklZdoVUgWJa0LeYUV42YbRz41T/Pqcb3UOBu11glFjfJyxg4Q=="
      - "SCRAM-SHA-256$4096:2fX9+YqOioVFHi1L1pFitg==$L0aWcP8PdZnI85y/2yVj8HndHjuQMJap1X3Tgy42A9E=:OcAxPp64DUa8y0mfTmXEor7PhBL9uVgq2ho5uPGGJmU="
      - "SCRAM-SHA-512$4096:7X18QwBMppZlVpeRb7XOeg==$Cq7b5b9glkDclwYXudqYO2yaEYbtwKiN+J9JiuFibyoGktg2MXJG1Z/O6dpfeWPODLZR3JHsJq1/fofTyKzZIg==:ngylERK7nCMVGKPZ9P/FUuy61YQWhklFcg683YyWC4fxV8iSPY6m8vQUteliVS0ruEQ36L+liIy4u4zBru/TXw=="
    groups: [apps]
    from: "10.0.0.0/8"
    impersonator: true
  carl: {password: carl-pw, groups: ["contractors, emea", apps]}
  guest: {}
  root:
    password_hash:
      - "SCRAM-SHA-256$4096:+cq1MsOn5RzGBCXG+g+ESg==$SbPLBIBS9NjXK29wAds9Nh28nmaGYBAIlKTKs79x+qE=:68dUo6iAQipP65FPPH71XyKt+n95x7Klp/dvDCxpELc="
      - "SCRAM-SHA-512$4096:q3CUqdREar/HapFBfPVLEA==$JJepNVl4m8/sxPhDkzffeZarMyxyZgLRHomcym2VzRjr3LMNoYFIPYcEVN/4qOSfmQZWbrE1Oy72WYs/NVJ+Mw==:NGNg1npOkzgj4XqdXO7hjKUsxqXVeKtBivPjWVVNDv4AkKbXOISa00LqignmSyPfrvCIWKs6K5vgewUqWBYlvg=="
    super: true
  "CN=dora,O=Shop": {groups: ["cn=ops,dc=example"]}
  gone: {disabled: true}
