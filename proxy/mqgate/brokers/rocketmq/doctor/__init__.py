"""Readiness and `mqgate doctor`, for each protocol."""
