"""Kafka: SASL logins, the checks of its own authorizer, and brokers behind the proxy."""
