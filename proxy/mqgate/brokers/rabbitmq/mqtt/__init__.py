"""MQTT, as RabbitMQ's plug-in speaks it."""
