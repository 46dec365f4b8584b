"""The front end for Kafka's own protocol."""
