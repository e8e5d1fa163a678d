"""Benchmark tools' results, read as measured runs."""
