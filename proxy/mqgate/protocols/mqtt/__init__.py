"""MQTT 3.1, 3.1.1 and 5, for any broker.

A broker subclasses `frontend.MqttFrontend` for its logins, and `dialect.Dialect` for its names.
"""
