"""RocketMQ: the remoting protocol, gRPC, and the reading of names that they share."""
