"""RocketMQ's remoting protocol: frames and request codes."""
