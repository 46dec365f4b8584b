"""STOMP 1.0 to 1.2. The broker's plug-in turns each frame into the AMQP methods checked here."""
