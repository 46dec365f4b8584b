"""A folder for each broker. The core imports none of them: see `mqgate.spec`."""
