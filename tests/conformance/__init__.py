"""What every pair of broker and protocol must do. A new pair adds an entry to `adapters`."""
