"""RocketMQ 5's gRPC API, in front of the RocketMQ proxy."""
