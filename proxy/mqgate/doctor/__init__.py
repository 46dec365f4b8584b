"""Looking an installation over: its brokers, its ports and certificates, and who can do what."""
