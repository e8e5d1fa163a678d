"""Steady state under load, and the search for the cheapest deployment."""
