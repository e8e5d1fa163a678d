"""Latency and throughput under load, in closed form."""
