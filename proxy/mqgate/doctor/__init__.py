"""Checks of an installation: its brokers, its ports and certificates, and who can do what."""
