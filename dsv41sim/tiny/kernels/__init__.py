"""Triton kernels. Each launcher has the signature of its twin in `twins` or `formats`.

They decode and encode FP4 and FP8 with integer arithmetic, so they need no hardware support for
either, and Triton's interpreter runs the very code that a GPU does.
"""
