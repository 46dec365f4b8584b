"""What every protocol is built on: its session, its filter and its way to the broker."""
