"""ActiveMQ over OpenWire. Both legs negotiate the encoding that `wire.openwire` reads."""
