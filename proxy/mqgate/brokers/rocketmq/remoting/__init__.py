"""RocketMQ's remoting protocol, in front of the name server and its brokers."""
