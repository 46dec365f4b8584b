"""AMQP 0-9-1: frames, methods, field tables and message properties."""
