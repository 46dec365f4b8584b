"""Wire formats: bytes to frames and back. Nothing here does I/O or knows a rule or a broker."""

Chunk = bytes | memoryview
