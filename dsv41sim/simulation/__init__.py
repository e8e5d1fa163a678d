"""Trace replay and prefix caches."""
