"""OpenWire 9 to 12, in its loose, uncached, length-prefixed encoding."""
