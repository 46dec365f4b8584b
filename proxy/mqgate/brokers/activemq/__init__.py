"""ActiveMQ Classic. OpenWire and STOMP share the names, rights and state kept here."""
