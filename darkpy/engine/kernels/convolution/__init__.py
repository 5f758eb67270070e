"""Faster ways to the same convolution as im2col and gemm. `correlate.py` is where to start."""
