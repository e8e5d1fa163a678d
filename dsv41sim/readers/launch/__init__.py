"""Launch commands, launch files and start-up logs. They are parsed, never run."""
