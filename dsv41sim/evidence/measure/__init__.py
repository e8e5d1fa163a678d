"""Timings on this device."""
