"""Records and presets: what a model, a GPU, an engine and a scenario are."""
