"""A sidecar proxy that adds logins, IP rules and ACLs to message brokers."""
