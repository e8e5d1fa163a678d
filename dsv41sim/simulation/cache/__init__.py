"""Prefix caches on the GPU and in the tiers behind it."""
