"""MQTT 3.1 and 3.1.1, as ActiveMQ Classic speaks them."""
