"""The engines, run on a pretended GPU. Nothing in this package imports dsv41sim."""
