"""Tests of dsv41sim against the engines' own code. See docs/conformance.md."""
