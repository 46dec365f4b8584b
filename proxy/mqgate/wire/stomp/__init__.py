"""STOMP 1.0 to 1.2, as far as all brokers agree. How one reads a header is its own affair."""
