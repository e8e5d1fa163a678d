"""Request traces, read from tables and JSON."""
