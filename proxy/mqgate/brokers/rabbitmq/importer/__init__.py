"""RabbitMQ's exported definitions and configuration in, users and rules out."""

from mqgate.brokers.rabbitmq.importer.conversion import convert

__all__ = ["convert"]
