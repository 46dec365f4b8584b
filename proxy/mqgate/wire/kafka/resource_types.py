"""What a set of settings belongs to, in DescribeConfigs and the requests like it."""

TOPIC = 2
BROKER = 4
GROUP = 32
