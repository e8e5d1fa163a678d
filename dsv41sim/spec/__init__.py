"""Records and presets: what a model, a GPU, a workload and a scenario are."""
