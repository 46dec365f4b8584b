"""OpenWire 9 to 12, held to its loose, uncached, length-prefixed form on both legs."""
