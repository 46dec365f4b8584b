"""The admin server: health, metrics, the API and the page."""
