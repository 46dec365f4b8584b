"""What each request needs, and how it is refused: the same as in Kafka's own authorizer."""
