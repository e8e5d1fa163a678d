"""Exact arithmetic of weights, caches and operators, on integers, arrays and symbols."""
