"""Layers of bytes under the protocols: TCP, TLS and the PROXY header."""
