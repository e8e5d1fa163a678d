"""Where a GPU's memory goes, whether a server starts, and what would make it."""
