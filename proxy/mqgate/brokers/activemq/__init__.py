"""ActiveMQ Classic. OpenWire and STOMP share the names, permissions and state kept here."""
