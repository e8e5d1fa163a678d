"""One module per command, each defining `command`: parse, call, print."""
