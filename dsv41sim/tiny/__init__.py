"""A real V4.1 in torch, at any size, with given or seeded random weights: the ledger's witness.

It shares only the model spec with the rest of the package, so agreement means something.
"""
