"""STOMP 1.0 to 1.2. The broker gets canonical frames, never the bytes that a client sent."""
