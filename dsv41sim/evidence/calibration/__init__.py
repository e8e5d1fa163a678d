"""Fits of the time model to measured runs."""
