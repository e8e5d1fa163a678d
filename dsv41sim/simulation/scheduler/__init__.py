"""Continuous batching on one replica."""
