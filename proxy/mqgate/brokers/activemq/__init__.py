"""ActiveMQ Classic. Its protocols share the names, permissions and state kept here."""
