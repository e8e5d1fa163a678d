"""Checkpoints: their shape, their quantisation, and what their names tell."""
