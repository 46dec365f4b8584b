"""What brokers that speak the same protocol share of its frontend and filter."""
