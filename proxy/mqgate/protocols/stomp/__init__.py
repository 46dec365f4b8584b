"""What STOMP filters share: finding frames in both directions, heart-beats and the CONNECT."""
