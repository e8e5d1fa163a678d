"""The time of one engine step."""
