"""HTTP/2: frames, header blocks and flow control."""
